"""Which requests are let in.

Any web page can make a browser send requests to loopback: across origins, or under a name of the page's own
that has been pointed here. The first shows in `Origin`, and the second in `Host`.
"""

from collections.abc import Set
from ipaddress import ip_address
from urllib.parse import urlsplit

from aiohttp import StreamReader, web

from agentloop.proxy.settings import MIB


class Refused(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def _is_ours(url: str, allowed: Set[str]) -> bool:
    try:
        host = urlsplit(url).hostname or ""
    except ValueError:
        return False
    return host in allowed or is_loopback(host)


def check_caller(request: web.BaseRequest, allowed: Set[str]) -> None:
    for header, prefix in (("Host", "//"), ("Origin", "")):
        if not all(_is_ours(prefix + value, allowed) for value in request.headers.getall(header, ())):
            raise Refused(
                403, f"The proxy refuses a foreign {header}. Name it with --allow-host to let it in."
            )


async def read_body(request: web.BaseRequest, limit: int) -> bytes:
    """A body that declares too great a length is refused before any of it is read."""
    if (request.content_length or 0) > limit:
        raise _too_large(limit)
    if request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    if (body := await read_at_most(request.content, limit)) is None:
        raise _too_large(limit)
    return body


async def read_at_most(stream: StreamReader, limit: int) -> bytes | None:
    chunks, size = [], 0
    while chunk := await stream.readany():
        chunks.append(chunk)
        if (size := size + len(chunk)) > limit:
            return None
    return b"".join(chunks)


def _too_large(limit: int) -> Refused:
    return Refused(413, f"The request body is over the proxy's limit of {limit / MIB:g} MiB (--max-body).")
