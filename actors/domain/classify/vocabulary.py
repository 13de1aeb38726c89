"""The ideas that the rules look for, each with the ways in which errors put it."""

from actors.domain.classify.reading import phrases

# Codes and exception names.
OVERFLOW_CODES = phrases("""
    context length exceeded, context window exceeded, exceed context size, context overflow,
    context window overflow, prompt too long, input too long, tokens limit reached, kv slot, kv cache slot,
    input length error, context shift is disabled""")
NO_CREDIT_CODES = phrases("""
    insufficient quota, insufficient user quota, billing hard limit, billing not active""")

# What is said to be too large.
WINDOW = phrases("""
    context*, n ctx, num ctx, model len*, seq len*, sequence len*, token window, kv cache, 上下文""")
CONVERSATION = phrases("""
    prompt*, input*, message*, conversation*, history, chat is, text, content, contents, query,
    tokens in request, 输入, 对话, 提示词, 消息, 文本, 内容, 历史""")
WHOLE_REQUEST = phrases("""
    request too, request is too, request was too, request size, request exceed*, request length, payload,
    body size, request body, body too, body is too, entity, 请求体, 请求过""")
# Beside two counts of tokens, one of these says that they are the conversation's.
COUNTED = phrases("prompt, input, conversation, request requires, request needs, request has, request body")
TOKENS = phrases("token*")
OUTPUT_CAP = phrases("""
    max tokens, max new tokens, max completion tokens, max output*, output token*, completion token*,
    max gen*, num predict, budget tokens, maximum output, maximum tokens you, maximum tokens value,
    output length, output limit, the response hit, response too, the response exceed*, 输出""")
ONE_FIELD = phrases("""
    tool, tools, function, name, id, description, array, image, images, file, pdf, audio, video, schema,
    enum, header*, url, uri, metadata, stop, cache control, cache key, items, properties, pages,
    dimension*, identifier, signature, logit bias, grammar, jwt, bearer, access token, cookie*, 图片, 文件,
    工具""")
MEDIA = phrases("images, image s, media, documents, attachments, image urls, 图片数")
ADDED = phrases("and, +, plus, sum, reduce the")

# That it is too large.
EXCESS = phrases("""
    too long, too large, too big, too many, too much, exceed*, overflow*, longer than, larger than,
    greater than, bigger than, fit, over the, beyond, is full, out of room, surpass*, above,
    more than max*, outside the range, reduce, shorten, oversize*, 压缩, 过长, 太长, 超长, 过大, 太大,
    过多, 太多, 超过, 超出, 超限""")
BOUND = phrases("""
    max*, limit*, at most, up to, only, more than, less than, fewer than, range of, must be, should be,
    allowed, supports, <, >, 最大, 上限, 限制, 最多""")
REACHED = phrases("reach*, hit, 达到, 已达")
SIZE_NOUNS = phrases("token*, length, long, size, context, character*, chars, byte*, 长度, 字符")
MEASURE = phrases("""
    token*, len*, long*, large*, big, size, window, limit*, max*, full, character*, byte*, 长, 大, 限""")
CHARACTERS = phrases("character*, chars, string, 字符")
BYTES = phrases("byte*, kb, mb, kib, mib, payload, entity, body size, 字节")

# Over what span.
MINUTE = phrases("""
    per min*, per sec*, tokens min*, requests min*, tpm, rpm, itpm, otpm, qps, qpm, 每分钟, 每秒""")
LONG_SPAN = phrases("""
    per day, per week, per month, daily, weekly, monthly, week, month, tpd, rpd, today, for the day,
    tomorrow, 每日, 每天, 今日, 当日, 每月, 本月, 每周, 小时的""")
ALLOWANCE = phrases("limit*, quota*, too many, exceed*, allowance, allocation, used up, 上限, 限, 额")
PACING = phrases("""
    rate limit*, ratelimit*, rate exceeded, request rate, too many requests, throttl*, slow down,
    concurren*, parallel request*, resource exhausted, too quickly, too frequent*, 限流, 流量受限,
    流量限制, 频率, 频繁, 并发, 速率""")
NO_CREDIT = phrases("""
    credit*, balance, payment required, spend*, funds, recharge, top up, budget has, budget policy,
    budget exceeded, exceeded budget, crossed budget, out of quota, quota is not enough, quota exhausted,
    renew*, free quota, free allocated, arrear*, overdue, has been paused, paid account, 余额, 欠费, 充值,
    额度, 套餐""")
# Said of spent accounts and of passing limits alike.
PLAN = phrases("billing, current quota, usage limit*, subscription, free tier, free trial, extra usage")
ACCOUNT = phrases("account, plan, organization, team, you have exceeded, you ve, usage, allowance, quota")

# Why it was refused.
CONTENT = phrases("""
    content filter*, content polic*, content management, content moderation, usage polic*,
    usage guidelines, flagged, inappropriate, exists risk, high risk, prohibited content,
    data inspection failed, safety system, moderation blocked, prompt blocked, response was blocked,
    blocked by policy, 敏感, 违规""")
# These name a setting or a schema's rule as often as a policy.
CONTENT_HINTS = phrases("safety, moderation, sensitive, prohibited, guardrail*")
CLOSED_ACCOUNT = phrases("suspended, deactivated, locked, access was terminated, has been disabled")
DENIED = phrases("""
    api key, apikey, unauthori*, authenticat*, unauthenticated, forbidden, permission*, access denied,
    credential*, illegal header, not authorized, has expired, expired token, token expired, key expired,
    certificate, your region, your country, user location, operation not allowed, 鉴权, 无权, 密钥""")
MISSING = phrases("""
    not found, not exist, t exist, unknown model, no such model, invalid model, not a valid model,
    model identifier is invalid, model names are, decommissioned, has been deprecated,
    on demand throughput, more system memory, 不存在""")
MODEL = phrases("model*, deployment*, 模型")
# The parts of a request that a server may refuse, and the ways in which it does.
REQUEST_PART = phrases("""
    stream, streaming, parameter*, param, field, property, argument, schema, image*, vision, multimodal,
    tool*, function*, role*, reasoning, thinking, response format, temperature, cache control,
    safety setting*, safety identifier""")
NOT_TAKEN = phrases("""
    unsupported, t support*, not support*, that support, not allowed, not permitted, must be verified,
    violates, unrecognized, not enabled""")
TEMPLATE = phrases("must alternate, jinja, chat template, template error, raise exception")
GARBLED = phrases("""
    tool use failed, failed generation, failed to generate json, failed to call a function,
    malformed function call, malformed response, error parsing tool call, tool call validation failed,
    output parse failed, json validate failed, invalid sequence as part""")

# Everything else.
PASSING = phrases("""
    overload*, service unavailable, temporar*, currently unavailable, capacity, busy, high traffic,
    high volume, cooling down, workers available, high demand, high load, heavy load, is loading,
    currently loading, loading model, not ready, warming up, bad gateway, no healthy, no slot*,
    please wait, try again later, try again soon, try again in, try again shortly, retry later,
    retry after, unable to process your, at a time, 繁忙, 稍后, 过载, 负载, 拥挤""")
CONNECTION = phrases("""
    connect*, disconnect*, network*, socket, econn*, etimedout, epipe, enotfound, eai again, broken pipe,
    timed out, timeout*, time out, deadline, read error, write error, protocol error, eof, fetch failed,
    terminated, aborted, incomplete, not completed, premature*, stream ended, request ended, stream closed,
    stream error, stream failed, stream stalled, stream was reset, malformed event, empty reply,
    empty response, no response, invalid response, without a result, name resolution, no such host,
    unreachable, error sending request, took too long, 超时, 网络""")
INVALID = phrases("""
    unsupported, t support*, not support*, not found, requires, is required, must, invalid, validation,
    bad request, deprecated, decommissioned, not allowed, supported range, unmarshal, deserializ*, 不支持,
    参数""")
SERVER_FAULT = phrases("""
    internal error, internal server, server error, server had an error, server experienced, unavailable,
    server encountered, upstream, provider returned error, unexpected error, went wrong, can retry,
    please retry, please try again, try your request again, 内部错误, 服务异常, 请重试""")

# A clause with one of these exceeds a time, a rate or a policy.
NOT_ABOUT_SIZE = PACING + phrases("""
    took, taking, timeout, timed out, deadline, seconds, max retries, attempts, queue*, context cancel*,
    context cach*, projected memory, memory limit, more memory, system memory, safety, threshold for,
    for too long, minimum, be at least, should be greater, must be greater,
    input should be less than or equal, nesting, can be stored in""")
# Beside one of these, "too many tokens" and "limit exceeded" are about a ration.
RATIONED = PACING + NO_CREDIT + PLAN + ACCOUNT + PASSING
