"""JSON, and the fields and blocks of it that only a wire format knows."""

import json
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec

from actors.domain.conversation.cleaning import well_formed
from actors.domain.conversation.messages import Extra, Image

Json = dict[str, Any]

# The standard decoder takes what servers send and msgspec refuses: half a surrogate pair, NaN, a raw newline.
_DECODER = json.JSONDecoder(strict=False)
loads = _DECODER.decode


def json_values(text: str) -> Iterator[Any]:
    """Each of the JSON values that stand one after another in `text`."""
    position, end = 0, len(text)
    while position < end:
        if text[position].isspace():
            position += 1
        else:
            value, position = _DECODER.raw_decode(text, position)
            yield value


def dumps(value: object) -> bytes:
    try:
        return msgspec.json.encode(value, enc_hook=dict)
    except UnicodeEncodeError:  # half a surrogate pair, which UTF-8 cannot carry
        return well_formed(
            json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=_plain)
        ).encode()


def _plain(value: Any) -> Any:
    return loads(bytes(value).decode()) if isinstance(value, msgspec.Raw) else dict(value)


def plain(value: object) -> Any:
    """A copy made of nothing but what JSON and UTF-8 can carry."""
    return loads(dumps(value).decode())


def string(value: object) -> str:
    """A field that must be a text, or absent."""
    if isinstance(value, str):
        return value
    if value is None:
        return ""
    raise TypeError(f"expected a string, not {type(value).__name__}")


def count(value: Any) -> int:
    """A number of tokens. What is no such number counts as not reported."""
    try:
        return max(0, int(value or 0))
    except (TypeError, ValueError, OverflowError):
        return 0


def without(fields: Mapping[str, Any], names: Collection[str]) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def extra_of(format: str, fields: Mapping[str, Any], known: Collection[str] = ()) -> Extra:
    unknown = without(fields, known)
    return {format: plain(unknown)} if unknown else None


def own_fields(format: str, extra: Extra) -> Mapping[str, Any]:
    return extra.get(format, {}) if extra else {}


def data_url(image: Image) -> str:
    return f"data:{image.mime_type};base64,{image.data}"


def image_at(url: object, extra: Extra) -> Image | None:
    """The image in a data URL."""
    if not (isinstance(url, str) and url.startswith("data:")):
        return None
    mime_type, found, data = url[5:].partition(";base64,")
    return Image(data, mime_type, extra) if found else None


@contextmanager
def expecting(what: str) -> Iterator[None]:
    """JSON of another shape than the code inside takes for granted is a ValueError."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{what}: the field {error} is required") from None
    except (TypeError, AttributeError, IndexError, RecursionError) as error:
        raise ValueError(f"{what}: a field has the wrong type ({error})") from None


def new_id(prefix: str) -> str:
    """Clients merge the messages that share an id, so each gets its own."""
    return f"{prefix}{os.urandom(12).hex()}"


def unsplit(text: str) -> list[str]:
    return [text]
