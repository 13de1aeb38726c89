"""Move what a docstring says of parameters into their descriptions, and keep the rest word for word."""

import re
from collections.abc import Collection

_TITLES = "Args|Arguments|Parameters|Params|Keyword Args|Keyword Arguments|Other Parameters"
_INDENTED_LINES = r"(?:\n+[ \t]+.*)"
# docstring_parser drops the text that it does not know, so it gets only these sections.
_SECTION = re.compile(
    rf"^(?:{_TITLES}):[ \t]*(?P<GOOGLE>{_INDENTED_LINES}+)"
    rf"|^(?:{_TITLES})\n-+(?P<NUMPYDOC>(?:\n+[\w*]+(?:, [\w*]+)*(?: ?:.*)?$(?!\n-){_INDENTED_LINES}*)+)"
    rf"|^(?P<REST>:(?:param|parameter|arg|argument|key|keyword|type) .*{_INDENTED_LINES}*)",
    re.MULTILINE,
)
_HEADINGS = {"GOOGLE": "Args:", "NUMPYDOC": "Parameters\n----------", "REST": ""}


def _entries(style: str, section: str) -> dict[str, str]:
    import docstring_parser  # only a tool that documents its parameters pays for the import

    try:
        parsed = docstring_parser.parse(
            f"Summary.\n\n{_HEADINGS[style]}{section}", docstring_parser.DocstringStyle[style]
        )
    except docstring_parser.ParseError:
        return {}
    return {name: each.description or "" for each in parsed.params for name in each.arg_name.split(", ")}


def split_docstring(docstring: str, parameters: Collection[str]) -> tuple[str, dict[str, str]]:
    """A section that speaks of anything but `parameters` stays in the text."""
    descriptions: dict[str, str] = {}

    def take(section: re.Match[str]) -> str:
        style = str(section.lastgroup)
        entries = _entries(style, section[style])
        descriptions.update(entries)
        understood = entries and all(name in parameters for name in entries)
        return "" if understood or section[0].startswith(":type ") else section[0]

    text, sections = _SECTION.subn(take, docstring)
    return re.sub(r"\n{3,}", "\n\n", text).strip() if sections else text, descriptions
