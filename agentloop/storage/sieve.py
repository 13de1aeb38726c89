"""Rule out, without decoding it, a line whose message cannot hold a search's needle."""

import re

import msgspec

# What JSON may write in another way than it reads, and what lies between the values of call arguments.
_UNRELIABLE = re.compile(r'[\x00-\x20"\\/,:\ud800-\udfff]+')
_ESCAPED_LETTER = re.compile(rb"\\u(?!00[01])")
_ASCII = bytes(range(128))
_ASCII_RUN = re.compile(rb"[!-~]+")


def _fold(text: str) -> bytes:
    """Equal for any two letters that `re.IGNORECASE` takes for one, which the Turkish pair are with "i"."""
    return text.replace("İ", "i").replace("ı", "i").casefold().encode()


def _lowers_as_ascii(line: bytes) -> bool:
    """False if the line has such a letter as ß, which a search without case takes for "ss"."""
    return line.isascii() or not _ASCII_RUN.search(_fold(line.translate(None, _ASCII).decode()))


def is_plain(line: bytes) -> bool:
    """Whether a match is sure to show as `Sieve.word` in the line, once A to Z are lowered."""
    return not _ESCAPED_LETTER.search(line) and _lowers_as_ascii(line)


class Sieve:
    def __init__(self, needle: str) -> None:
        self._pieces = [_fold(piece) for piece in _UNRELIABLE.split(needle) if piece]
        self._ascii = all(map(bytes.isascii, self._pieces))
        self.word: bytes = max(_ASCII_RUN.findall(b" ".join(self._pieces)), key=len, default=b"")

    def passes(self, line: bytes) -> bool:
        if _ESCAPED_LETTER.search(line):
            line = msgspec.json.encode(msgspec.json.decode(line))
        quick = line.isascii() or (self._ascii and _lowers_as_ascii(line))
        folded = line.lower() if quick else _fold(line.decode())
        return all(piece in folded for piece in self._pieces)
