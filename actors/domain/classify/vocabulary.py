"""The ideas that the rules look for, each with the ways in which errors put it."""

from actors.domain.classify.reading import phrases

# Codes and exception names.
OVERFLOW_CODES = phrases("""
    context length exceeded, context window exceeded, exceed context size, context overflow,
    context window overflow, prompt too long, input too long, tokens limit reached, kv slot,
    context shift is disabled""")
NO_CREDIT_CODES = phrases("""
    insufficient quota, insufficient user quota, billing hard limit, billing not active""")

# What is said to be too large.
WINDOW = phrases("context*, n ctx, 上下文")
CONVERSATION = phrases("""
    prompt*, input*, message*, conversation*, history, text, tokens in request, 输入, 对话, 提示词, 消息,
    content*""")
WHOLE_REQUEST = phrases("""
    request too, request is too, request size, request exceed*, payload, request body, entity, 请求体""")
TOKENS = phrases("token*")
OUTPUT_CAP = phrases("""
    max tokens, max new tokens, output token*, maximum tokens you, the response hit, max completion tokens""")
ONE_FIELD = phrases("name, id, array, file, audio, schema, header*, grammar, 图片, tool*, image*, jwt")
MEDIA = phrases("images, image s")
ADDED = phrases("and, +")

# That it is too large.
EXCESS = phrases("""
    too long, too large, too big, too many, too much, exceed*, overflow*, longer than, greater than, fit,
    beyond, is full, out of room, more than max*, outside the range, reduce, shorten, 压缩, 过长, 太长,
    超长, 过大, 超过, 超出, larger than""")
BOUND = phrases("max*, limit*, at most, only, range of, 上限, than")
REACHED = phrases("reach*, hit, 达到")
SIZE_NOUNS = phrases("token*, length, context, 长度, char*")
MEASURE = phrases("token*, len*, long*, large*, size, window, limit*, 长, 大, 限")
BYTES = phrases("byte*, payload, entity, body size")

# Over what span.
MINUTE = phrases("per min*, per sec*, rpm, qps, tpm")
LONG_SPAN = phrases("per day, daily, tpd, today, 今日, 当日, 每周, 小时的, week*, month*")
ALLOWANCE = phrases("limit*, quota*, too many, exceed*, allocation, 限, 额")
PACING = phrases("""
    rate limit*, rate exceeded, too many requests, throttl*, concurren*, parallel request*,
    resource exhausted, too quickly, 限流, 流量限制, 频率, 频繁, 并发, 速率""")
NO_CREDIT = phrases("""
    credit*, balance, payment required, spend*, funds, budget has, budget exceeded, exceeded budget,
    crossed budget, quota is not enough, quota exhausted, free allocated, arrear*, has been paused, 余额,
    充值, 额度, 套餐""")
# Said of spent accounts and of passing limits alike.
PLAN = phrases("billing, usage limit*, subscription, free tier, free trial, extra usage")
ACCOUNT = phrases("account, usage, quota")

# Why it was refused.
CONTENT = phrases("""
    content filter*, content polic*, content management, usage guidelines, flagged, inappropriate,
    exists risk, high risk, prohibited content, data inspection failed, safety system, prompt blocked,
    response was blocked, blocked by policy, 敏感, 违规""")
# These name a setting or a schema's rule as often as a policy.
CONTENT_HINTS = phrases("safety, moderation, sensitive, guardrail*, violates")
CLOSED_ACCOUNT = phrases("suspended, deactivated, locked, access was terminated")
DENIED = phrases("""
    api key, unauthori*, authenticat*, forbidden, permission*, access denied, credential*, illegal header,
    not authorized, certificate, your region, user location, operation not allowed, 鉴权, 无权, 密钥,
    has expired, token expired, no endpoints available""")
MISSING = phrases("""
    not found, not exist, unknown model, invalid model, not a valid model, model identifier is invalid,
    model names are, decommissioned, on demand throughput, more system memory, 不存在""")
MODEL = phrases("model*, deployment*, 模型")
# The parts of a request that a server may refuse, and the ways in which it does.
REQUEST_PART = phrases("schema, image*, tool*, role*, stream*, param*, setting*")
NOT_TAKEN = phrases("""
    t support*, not support*, that support, not allowed, must be verified, violates, unsupported,
    unknown param*, is illegal""")
TEMPLATE = phrases("must alternate, jinja, chat template")
GARBLED = phrases("""
    tool use failed, failed generation, failed to generate json, failed to call a function,
    malformed function call, malformed response, error parsing tool call, tool call validation failed,
    output parse failed, json validate failed, invalid sequence as part,
    stream ended with the finish reason, sent a malformed event""")

# Everything else.
PASSING = phrases("""
    overload*, service unavailable, temporar*, currently unavailable, capacity, busy, high traffic,
    high demand, currently loading, loading model, not ready, bad gateway, no healthy, please wait,
    try again later, unable to process your, 繁忙, 稍后""")
CONNECTION = phrases("""
    connect*, disconnect*, network*, socket, econn*, etimedout, epipe, enotfound, eai again, broken pipe,
    timed out, timeout*, deadline, read error, eof, fetch failed, terminated, aborted, incomplete,
    not completed, premature*, stream ended, request ended, empty response, no response, invalid response,
    error sending request, took too long, 超时, 网络, empty reply""")
INVALID = phrases("""
    unsupported, not support*, must, invalid, bad request, unmarshal, deserializ*, 不支持, 参数""")
SERVER_FAULT = phrases("""
    internal, server, unavailable, upstream, stream, provider returned error, unexpected error, went wrong,
    retry, 内部错误, 服务异常, unknown error""")

# A clause with one of these exceeds a time, a rate or a policy.
NOT_ABOUT_SIZE = PACING + phrases("""
    timeout, deadline, seconds, queue*, should be greater, must be greater,
    input should be less than or equal, nesting, took""")
# Beside one of these, "too many tokens" and "limit exceeded" are about a ration.
RATIONED = PACING + NO_CREDIT + PLAN + ACCOUNT + PASSING
