"""The ideas that the rules look for, each with the ways in which errors put it."""

from actors.domain.classify.reading import phrases

# Codes and exception names.
OVERFLOW_CODES = phrases("""
    context length exceeded, context window exceeded, exceed context size, context overflow,
    context window overflow, prompt too long, input too long, tokens limit reached, kv slot,
    context shift is disabled, input length error, kv cache slot""")
NO_CREDIT_CODES = phrases("""
    insufficient quota, insufficient user quota, billing hard limit, billing not active""")

# What is said to be too large.
WINDOW = phrases("""
    context*, n ctx, 上下文, num ctx, model len*, seq len*, sequence len*, token window, kv cache""")
CONVERSATION = phrases("""
    prompt*, input*, message*, conversation*, history, text, tokens in request, 输入, 对话, 提示词, 消息,
    content*, chat is, query, 文本, 内容, 历史, thread""")
WHOLE_REQUEST = phrases("""
    request too, request is too, request size, request exceed*, request body, 请求体, request was too,
    request length, body is too, body exceed*, entity too, payload too, payload is too, payload size,
    payload exceed*, payload limit, body size, body too, 请求过大, 请求过长""")
COUNTED = phrases("prompt, input, conversation, request requires, request needs, request has, request body")
TOKENS = phrases("token*")
OUTPUT_CAP = phrases("""
    max tokens, max new tokens, output token*, maximum tokens you, the response hit, max completion tokens,
    completion token*, max gen*, num predict, budget tokens, maximum output, output length, output limit,
    输出, max output*, maximum tokens value, response too, the response exceed*""")
ONE_FIELD = phrases("""
    name, id, file, audio, schema, header*, grammar, 图片, tool*, image*, jwt, function, description, pdf,
    video, enum, url, uri, metadata, stop, cache control, cache key, items, properties, pages, dimension*,
    signature, bearer, access token, 文件, 工具, array, identifier, logit bias, cookie*""")
MEDIA = phrases("images, image s, media, documents, attachments, image urls, 图片数")
ADDED = phrases("and, +, plus, sum, reduce the")

# That it is too large.
EXCESS = phrases("""
    too long, too large, too big, too many, too much, exceed*, overflow*, longer than, greater than, beyond,
    is full, out of room, more than max*, outside the range, shorten, 压缩, 过长, 太长, 超长, 过大, 超过,
    超出, larger than, bigger than, not fit, t fit, cannot fit, over the, surpass*, above max*, above the,
    oversize*, 太大, 过多, 太多, 超限, reduce the length, reduce context, reduce the context, reduce prompt,
    reduce the prompt, reduce your prompt, reduce your message*, reduce the input""")
BOUND = phrases("""
    max*, limit*, at most, range of, 上限, up to, must be, allowed, supports, >, 最大, 限制, 最多, only,
    more than, less than, fewer than, should be, <""")
REACHED = phrases("reach*, hit, 达到, 已达")
SIZE_NOUNS = phrases("token*, length, context, 长度, size, byte*, long, character*, chars, 字符")
MEASURE = phrases("token*, len*, long*, large*, size, window, limit*, 长, 大, 限")
CHARACTERS = phrases("character*, chars, string, 字符")
# KiB and MiB read as two words, like any name with a hump.
BYTES = phrases("byte*, payload, entity, body size, kb, mb, 字节, ki b, mi b")

# Over what span.
MINUTE = phrases("""
    per min*, per sec*, rpm, qps, tpm, tokens min*, requests min*, itpm, qpm, 每分钟, 每秒, otpm""")
LONG_SPAN = phrases("""
    per day, daily, tpd, 今日, 当日, 小时的, rpd, for the day, tomorrow, 每日, 每天, 每月, 本月, 每周,
    per week, per month, weekly, monthly, calls month, for today, for the month, this month, month allocated,
    week allocated""")
ALLOWANCE = phrases("""
    limit*, quota*, too many, exceed*, allowance, used up, allocation, 上限, 限额, 额度, 用完, 配额, 限制""")
PACING = phrases("""
    rate limit*, rate exceeded, too many requests, throttl*, concurren*, parallel request*,
    resource exhausted, 限流, 流量限制, 频率, 频繁, 并发, 速率, ratelimit*, request rate, slow down,
    too frequent*, 流量受限, too quickly""")
NO_CREDIT = phrases("""
    credit*, balance, payment required, spend*, funds, budget has, budget exceeded, exceeded budget,
    crossed budget, quota is not enough, quota exhausted, free allocated, arrear*, has been paused, 余额,
    额度, recharge, top up, out of quota, renew*, free quota, overdue, paid account, 欠费, 充值,
    budget policy""")
# Said of spent accounts and of passing limits alike.
PLAN = phrases("""
    usage limit*, subscription, free tier, free trial, extra usage, current quota, billing, 用量上限""")
ACCOUNT = phrases("account, usage, quota, plan, organization, team, you have exceeded, you ve, allowance")

# Why it was refused.
CONTENT = phrases("""
    content filter*, content polic*, content management, usage guidelines, flagged, inappropriate,
    exists risk, high risk, prohibited content, data inspection failed, safety system, prompt blocked,
    response was blocked, blocked by policy, 敏感, 违规, usage polic*, harmful, jailbreak, prompt injection,
    use polic*, by content moderation""")
# These name a setting or a schema's rule as often as a policy.
CONTENT_HINTS = phrases("safety, moderation, sensitive, guardrail*, unsafe, prohibited, violates, violated")
CLOSED_ACCOUNT = phrases("suspended, deactivated, locked, access was terminated, fair us*")
DENIED = phrases("""
    api key, unauthori*, authenticat*, forbidden, permission*, access denied, credential*, illegal header,
    not authorized, certificate, your region, user location, operation not allowed, 鉴权, 无权, 密钥,
    has expired, token expired, no endpoints available, apikey, expired token, key expired, your country""")
MISSING = phrases("""
    not found, not exist, unknown model, invalid model, not a valid model, model identifier is invalid,
    model names are, decommissioned, on demand throughput, more system memory, 不存在, t exist, no such model,
    unsupported model""")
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
    overload*, service unavailable, temporar*, currently unavailable, busy, high demand, currently loading,
    loading model, not ready, bad gateway, no healthy, please wait, try again later, unable to process your,
    繁忙, 稍后, high volume, cooling down, workers available, high load, heavy load, is loading, warming up,
    no slot*, try again soon, try again shortly, retry later, at a time, 过载, 负载, 拥挤, high traffic,
    at capacity, capacity exceeded, over capacity, no capacity, try again in, retry after""")
CONNECTION = phrases("""
    connect*, disconnect*, network*, socket, econn*, etimedout, epipe, enotfound, eai again, broken pipe,
    timed out, timeout*, deadline, read error, eof, fetch failed, terminated, not completed, premature*,
    stream ended, request ended, empty response, no response, error sending request, took too long, 超时,
    网络, empty reply, time out, write error, protocol error, stream closed, stream error, stream failed,
    stream stalled, stream was reset, without a result, name resolution, no such host, unreachable,
    stream was closed, operation was aborted, incomplete read, an invalid response, taking too long""")
INVALID = phrases("""
    unsupported, not support*, must, invalid, bad request, unmarshal, deserializ*, 不支持, 参数, t support*,
    not found, is required, validation, deprecated, not allowed, unrecognized, only allowed, requires,
    supported range""")
SERVER_FAULT = phrases("""
    internal, unavailable, upstream, provider returned error, unexpected error, went wrong, 内部错误,
    服务异常, unknown error, server error, server had an error, server experienced, server encountered,
    can retry, please retry, please try again, try your request again, 请重试, error event""")

# A clause with one of these exceeds a time, a rate or a policy.
NOT_ABOUT_SIZE = PACING + phrases("""
    timeout, deadline, seconds, queue*, should be greater, must be greater,
    input should be less than or equal, nesting, took, taking, timed out, max retries, attempts,
    context cancel*, context cach*, projected memory, memory limit, safety, for too long, be at least,
    more memory, system memory, threshold for, minimum, can be stored in""")
# Beside one of these, two sizes are a server's settings.
NOT_A_REQUEST = phrases("minimum, gpu, can be stored in")
# Beside one of these, "too many tokens" and "limit exceeded" are about a ration.
RATIONED = PACING + NO_CREDIT + PLAN + ACCOUNT + PASSING
