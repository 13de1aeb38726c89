"""The ways in which servers say what is wrong with a request's form.

A cue holds alternatives. One of them matches when the error has a phrase from each of its lists. Phrases
are plain lower-case words, so `tool_call_id`, `toolCallId` and "tool call id" are all the same one.
"""

Cue = tuple[tuple[str, ...], ...]

_UNKNOWN = """
    unsupported, not support*, t support, unrecogni*, unknown, unexpected, not permitted, not allowed,
    extra input*, extra forbidden, extra field*, extraneous, additional prop*, no such, cannot find field,
    not a valid, not accept*, not implemented, not available, unavailable, not enabled, deprecated, 不支持"""
_WRONG = f"{_UNKNOWN}, invalid, must, should, expected, only, cannot, can t, requires, not match*, failed to"
_MISSING = "missing, required, requires, must be passed, must be provided, must have, must contain, expected"
_EMPTY = "empty, null, none, nil, none type, blank, missing, required"
_CAP = """
    max tokens, max completion tokens, max output*, max new tokens, maximum tokens, output tokens,
    completion tokens, maximum output, num predict"""
_IMAGE = "image*, vision, multimodal, multi modal, mmproj, media type, mime type, base64, 图片, 图像"
REASONING = "reasoning, thinking, thought*"

# Fields of our own.
STREAM_OPTIONS: Cue = (("stream options, include usage",),)
STREAMING: Cue = (
    (
        "stream, streaming, 流式",
        """unsupported, not support*, t support, not allowed, not permitted, not implemented, not enabled,
        not available, disabled, verified, be false, to false, invalid value, cannot use, non stream*,
        unrecognized, 不支持""",
    ),
)
CAP_FIELD: Cue = (("max tokens, max completion tokens", f"{_WRONG}, {_MISSING}, instead, field"),)
CAP_TOO_HIGH: Cue = (
    (
        _CAP,
        """too large, too high, too big, exceed*, at most, than, range,
        between, maximum, limit*, above, up to, <, >, 范围, 超过""",
    ),
)
CACHE_MARKS: Cue = (("cache control, cache point, prompt cach*, cached content, caching",),)
OUTPUT_SCHEMA: Cue = (
    (
        """response format, output format, output config, text format, structured output*, json mode,
        response schema, response mime type, guided, grammar""",
    ),
    ("json schema", _WRONG),
)
ONE_SCHEMA = "invalid schema, in context, propert*, keyword*, too complex, recursi*, nest*, grammar"

# Calls and tools.
CALL_IDS: Cue = (
    ("call id*, tool use id*, tool id*, tool calls id", _WRONG),
    ("tool calls, tool use", "id", _WRONG),
)
TOOL_NAMES: Cue = (("function, tool*", "name, names", f"{_WRONG}, {_EMPTY}"),)
ARGUMENTS: Cue = (("arguments, tool use input", "json, parse, dict*, object"),)
PARALLEL_CALLS: Cue = (
    ("single tool, one tool, multiple tool, parallel tool, parallel function, one function",),
)
DESCRIPTIONS: Cue = (("description", f"too long, length, at least, {_EMPTY}"),)
EMPTY_PARAMETERS: Cue = (("parameters, properties", "non empty, not be empty"),)
TOOL_SCHEMAS: Cue = (
    ("schema, function declarations, function parameters, grammar", f"{_WRONG}, missing, conversion"),
    ("additional properties is, any of, defs, ref", _UNKNOWN),
)
TOOLS: Cue = (
    ("tools, tool choice, tool config, tool use, tool call*, function call*", f"{_WRONG}, without"),
)
TOOL_ROLE: Cue = (
    ("role, roles", "tool, function, only user", _WRONG),
    ("tool calls, tool call id, tool use, tool result", _UNKNOWN),
)
RESULTS: Cue = (("tool result*, function response, tool message*, tool content, tool output", _WRONG),)

# Roles and content.
SYSTEM_ROLE: Cue = (
    ("system role, system message*, system prompt*, system instruction*, developer instruction*", _WRONG),
    ("role, roles", "system, developer, only user", _WRONG),
)
ROLE_ORDER: Cue = (
    (
        "alternat*, consecutive, successive, prefill, after role, role order, interleave, no user query, same turn",
    ),
    (
        "first message, last message, final message, last role, start with, end with, begin with",
        "user, assistant",
    ),
    ("role, roles, turn", "after, follow*, order, sequence, in a row", _WRONG),
    ("assistant messages at the end, final assistant content",),
)
CONTENT_MISSING: Cue = (("content, text", f"{_EMPTY}, valid string"),)
CONTENT_AS_PARTS: Cue = (
    ("content", "must be a string, should be a valid string"),
    ("content", "string, str", "array, list, sequence"),
)
CONTENT_BESIDE_CALLS: Cue = (
    ("content", "tool calls, tool use*", "not both, same turn, same time, together"),
)
ODD_TEXT: Cue = (("special token*, control char*, null byte*, nul, invalid char*, u0000, 0x00, channel",),)
# A chat template that crashed, and cannot say why.
TEMPLATE: Cue = (("jinja, chat template, template error, from a mapping, none type",),)
UNKNOWN_FIELD: Cue = ((_UNKNOWN,),)

# Reasoning, and what else a server sealed.
REASONING_MISSING: Cue = (("reasoning content, reasoning field", f"{_MISSING}, passed back"),)
REASONING_FIELD: Cue = (
    (REASONING, _UNKNOWN),
    ("reasoning content", "remove, not be, intermediate"),
    ("thinking", "disabled"),
)
STALE_SEAL: Cue = (
    (
        "signature*, encrypted, redacted thinking, thinking block*, reasoning details",
        "invalid, not valid, corrupt*, verif*, decrypt*, expired, modified, mismatch*, not match*, different",
    ),
    ("thinking signature, thinking thinking", _EMPTY),
    ("item", "not found, not persisted, without its required, duplicate"),
    ("server tool use, tool result block, search tool result, search result, citation*, container", _WRONG),
    ("input tag, content type, block type, unknown variant", _WRONG),
)
SEAL_MISSING: Cue = (
    ("thought signature*", _MISSING),
    ("thinking, reasoning", "but found, must start with, must be passed, missing"),
)

# Images.
IMAGES: Cue = ((_IMAGE,), ("text only, only text",), *CONTENT_AS_PARTS)
IN_A_RESULT = "tool, function"
TEXT_ONLY = """
    unknown variant, not support image*, t support image*, support image input, image input*, text only,
    only text, support vision, not a multimodal, not a vision, mmproj, only supported by"""
ONE_IMAGE = "format*, type is, mime, media type, size, large, dimension*, decode, corrupt*, animated"

FIREWALL = "blocked, firewall, waf, attention required"

# Causes that no guess can mend: a setting that the user chose, or a size that may be the window's.
SETTING = """
    temperature, top p, top k, penalty, logprobs, logit bias, seed, stop, n must, reasoning effort,
    budget tokens, service tier, tool choice, parallel tool calls, response format, support tools,
    max tokens, max completion tokens, invalid schema, api version, location, region, unknown parameter,
    unsupported parameter, unrecognized request argument"""
SIZE = "too long, too large, too big, too many, exceed*, context, tokens"
