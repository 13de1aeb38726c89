"""Take out of an error what the server only repeats: names, ids and the request's own text.

A tool may be called `get_context`, and a user may write about rate limits. Neither is the server's finding.
"""

import re

_BLANK = "x"
# The characters on each side of a quotation that say what it is: about one clause.
_NEAR = 80
# The values that these introduce are copies of the request, or of the model's reply.
_COPY = re.compile(
    r"""['"](?:input|flagged_input|failed_generation|arguments)\\*['"]: ?(?=\\*['"\[{])"""
    r"""|\{(?=\\*['"](?:role\\*['"]: ?\\*['"]|messages\\*['"]: ?\[(?!\\*['"])))"""
)
_DELIMITER = re.compile(r"""(?<!\\)\\*+['"]|[\[\]{}]""")
# pydantic shortens its copy in the middle, so that quotes and brackets no longer pair.
_PYDANTIC_COPY = re.compile(r"input_value=.{0,200}?, input_type=")

# An opening quote in a sentence, as against one of JSON's.
_QUOTE_IN_PROSE = re.compile(r"""(?<=[a-zA-Z])(:? |=)(?=\\*['"`])""")
_LAST_WORDS = re.compile(r"(?:([a-zA-Z]+)[ _])?([a-zA-Z]+)$")
_NAMING = re.compile(r"function|tool|name|named|model|deployment|id|property|key|enum|schema|file")
_ECHOING = re.compile(r"got|received|found|value|input|text|content|prompt|string|variant|near|query")
# A sentence after one of those words is an echo only beside a complaint. Alone, it is the report itself.
_COMPLAINT = re.compile(r"(?i)expect|invalid|unknown|unsupported|required|must|should|\bnot\b|near|query")
_LEADING_IN = re.compile(r"for|in|from|of|at|contains|containing|parse|process|word|term")
# What follows one of these is the server's own report, passed on by a client or a proxy.
_REPORTING = re.compile(r"error|exception|code|type|status|reason|message|body|response|with|by|as")
_REQUEST_FIELD = re.compile(
    r"(?:\$\.|body\.)?(?:messages?|inputs?|prompt|contents?|tools|stream|stop|system)(?:[.\[]\S*)?$"
    r"|(?:max|num_|n_)\w*(?:[Tt]okens|len|length|ctx|predict)$"
)
# JSON Schema validators put the value first.
_VALUE_FIRST = re.compile(r"'(?<!\w')([^']*)'(?= (?:is not|is too|does not match|was unexpected))")
# Each starts with fixed letters, which `re` finds several times faster than a choice of words.
_BARE_NAMES = tuple(
    re.compile(pattern)
    for pattern in (
        r"(ool(?<=[Tt]ool)(?:[ _](?:name|call))?(?::? |=))[a-z]+(?:[_-]+\w+|[A-Z]\w*)+",
        r"(unction(?:[ _](?:name|call))?(?::? |=))[a-z]+(?:[_-]+\w+|[A-Z]\w*)+",
        r"""(odel(?:[ _](?:name|id|ID|[Gg]roup))?(?::? |=|\\*['"]: ?\\*['"]))[\w.]+(?:[/:-][\w.]+)+""",
        r"(properties[.\[])[\w.\[\]-]+",
        r"(In )context=\([^)]*\)",
        r"([_-])(?:(?<=\b(?:req|msg|org).)|(?<=\b(?:call|resp|proj).)|(?<=\btoolu.)|(?<=\bchatcmpl.))"
        r"(?=[a-z]*[A-Z\d])[\w-]+",
    )
)


def _end_of_string(text: str, start: int, quote: str) -> int | None:
    """`quote` comes with the backslashes that show how deep in other strings this one lies."""
    at = start
    while (at := text.find(quote, at)) >= 0:
        escaped, apostrophe = text[at - 1] == "\\", text[at + len(quote) : at + len(quote) + 1].isalpha()
        at += len(quote)
        if not (escaped or apostrophe):
            return at
    return None


def _end_of_value(text: str, at: int) -> int | None:
    """Where the string, list or object that starts at `at` ends, in JSON or in a repr."""
    depth = 0
    while found := _DELIMITER.search(text, at):
        if found[0] in "[]{}":
            depth, at = depth + (1 if found[0] in "[{" else -1), found.end()
        elif end := _end_of_string(text, found.end(), found[0]):
            at = end
        else:
            break
        if depth == 0:
            return at
    return None


def without_copies(text: str) -> tuple[str, bool]:
    """The text without its copies of the request, and whether the last one was still open at the end."""
    kept, at = [], 0
    while found := _COPY.search(text, at):
        start = found.start() if found[0] == "{" else found.end()
        kept.append(f"{text[at:start]}…")
        if (end := _end_of_value(text, start)) is None:
            return "".join(kept), True
        at = end
    return "".join([*kept, text[at:]]), False


def _is_echo(before: str, joint: str, quoted: str, around: str) -> bool:
    """Judge a quotation by the two words before it, and by whether the words around it complain."""
    earlier, word = _LAST_WORDS.search(before).groups("")  # type: ignore[union-attr]
    if earlier.lower() in ("error", "response"):
        return False
    is_sentence = " " in quoted or not quoted.isascii()
    introduced = joint != " " or word.lower() in ("got", "received")
    is_relayed = is_sentence and introduced and not _COMPLAINT.search(around)
    if _NAMING.fullmatch(word.lower()):
        return not (is_relayed or quoted.endswith(("Error", "Exception")))
    if _REQUEST_FIELD.match(quoted):
        return False
    if _ECHOING.fullmatch(word.lower()):
        return not is_relayed
    if word == "message" and earlier in ("in", "for", "user", "your"):
        return True
    if is_sentence:
        return bool(_LEADING_IN.fullmatch(word))
    return word.lower() in ("parameter", "field", "argument", "invalid") or (
        joint == " " and word.islower() and not _REPORTING.fullmatch(word)
    )


def _without_quotations(text: str) -> str:
    kept, at, searched = [], 0, 0
    while found := _QUOTE_IN_PROSE.search(text, searched):
        start = searched = found.end()
        inside = len(text) - len(text[start:].lstrip("\\")) + 1
        quote = text[start:inside]
        end = _end_of_string(text, inside, quote)
        if end is None:
            continue
        before, quoted = text[: found.start()][-_NEAR:], text[inside : end - len(quote)]
        if _is_echo(before, found[1], quoted, f"{before} {text[end : end + _NEAR]}"):
            kept.append(text[at:start] + _BLANK)
            at = searched = end
    return "".join([*kept, text[at:]])


def _blanked(name: re.Match[str]) -> str:
    return name[1] + _BLANK


def without_echoes(text: str) -> str:
    if "'" in text or '"' in text or "`" in text:
        text = _without_quotations(without_copies(_PYDANTIC_COPY.sub("", text))[0])
        text = _VALUE_FIRST.sub(lambda value: value[0] if _REQUEST_FIELD.match(value[1]) else _BLANK, text)
    for pattern in _BARE_NAMES:
        text = pattern.sub(_blanked, text)
    return text
