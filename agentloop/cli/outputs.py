"""Where commands send traces and pages."""

import os
import sys
from collections.abc import Iterable

from actors.tracing import Logger
from agentloop.cli import UsageError


def trace_logger(style: str | None) -> Logger | None:
    if style is None:
        return None
    import structlog  # a run that is not traced does not pay for the import

    # Both renderers escape control characters, so text in a field cannot forge a line.
    console = structlog.dev.ConsoleRenderer(
        colors=sys.stderr.isatty(), repr_native_str=True, sort_keys=False, pad_event_to=10
    )
    renderer = structlog.processors.JSONRenderer() if style == "json" else console
    stamper = structlog.processors.TimeStamper(fmt="iso")
    logger: Logger = structlog.wrap_logger(structlog.WriteLogger(sys.stderr), [stamper, renderer]).bind()
    return logger


def _is_same_file(one: str, other: str) -> bool:
    if os.path.exists(one) and os.path.exists(other):
        return os.path.samefile(one, other)
    return os.path.realpath(one) == os.path.realpath(other)


def _holds_something_else(page: str) -> bool:
    """Such as another record, or the database that this one is in."""
    if page.lower().endswith((".html", ".htm")) or not os.path.isfile(page):
        return False
    with open(page, "rb") as file:
        return file.read(1) not in (b"", b"<")


def check_page_path(page: str, inputs: Iterable[str | None]) -> None:
    if any(path and _is_same_file(path, page) for path in inputs):
        raise UsageError(f"--html {page} would overwrite this command's own input")
    if _holds_something_else(page):
        raise UsageError(f"--html {page} would overwrite a file that is not a page")


def write_page(path: str, html: str) -> None:
    from agentloop.storage.disk import owner_only

    # It holds the conversation, so it is as private as a record.
    with open(path, "w", encoding="utf-8", errors="backslashreplace", opener=owner_only) as file:
        file.write(html)
