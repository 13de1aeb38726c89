import asyncio
from argparse import ArgumentParser, Namespace
from urllib.parse import urlsplit

from actors.domain.conversation.cleaning import is_blank
from actors.domain.policies import Retry
from agentloop.cli import UsageError, port, positive
from agentloop.cli.outputs import trace_logger
from agentloop.errors import overflow_guard
from agentloop.extras import needs_extra
from agentloop.providers.endpoints import check_url
from agentloop.proxy.settings import DEFAULT_MAX_BODY, MIB, Settings


def count(text: str) -> int:
    if int(text) < 0:
        raise ValueError
    return int(text)


def seconds(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise ValueError
    return float(text)


def add_arguments(parser: ArgumentParser) -> None:
    add, retry, default = parser.add_argument, Retry(), "default: %(default)s"
    add("--upstream", metavar="URL", required=True, help="a path is forwarded to the same path under it")
    add("--port", type=port, default=0, metavar="N", help="default: any free port")
    add("--host", default="127.0.0.1", metavar="ADDRESS", help=f"where to listen; {default}")
    add(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="a Host or Origin to let in; may repeat",
    )
    add("--guard", action="append", default=[], metavar="PHRASE", help="an overflow's wording; may repeat")
    add(
        "--rewrite-only",
        action="store_true",
        help="only reword overflows, for clients that compact by themselves",
    )
    add("--max-retries", type=count, default=retry.max_retries, metavar="N", help=default)
    add(
        "--base-delay", type=seconds, default=retry.base_delay, metavar="S", help=f"the first wait; {default}"
    )
    add("--max-wait", type=seconds, default=retry.max_wait, metavar="S", help=f"the longest wait; {default}")
    add(
        "--stall-timeout",
        type=seconds,
        default=retry.stall_timeout,
        metavar="S",
        help=f"the longest silence of a stream; {default}",
    )
    add("--max-body", type=positive, default=DEFAULT_MAX_BODY // MIB, metavar="MIB", help=default)
    add("--log", choices=("console", "json"), default="json", help=f"the style on standard error; {default}")
    add("--log-text", action="store_true", help="put the upstream's error texts in the log")


def _upstream(text: str) -> str:
    """No complaint quotes it, as it may hold a key."""
    try:
        check_url(text, "--upstream")
    except ValueError:
        raise UsageError("--upstream must be a URL such as https://api.openai.com") from None
    if "@" in (url := urlsplit(text)).netloc or url.query or url.fragment:
        raise UsageError("--upstream takes no password and no query: the proxy forwards each client's own")
    return text.rstrip("/")


def _host_name(text: str) -> str:
    try:
        name = urlsplit(text if "//" in text else f"//{text}").hostname
    except ValueError:
        name = None
    if not name:
        raise UsageError(f"--allow-host needs a name such as host.docker.internal, not {text!r}")
    return name


def main(arguments: Namespace) -> int:
    if any(map(is_blank, (arguments.host, *arguments.guard))):
        raise UsageError("--host or a --guard phrase is blank")
    settings = Settings(
        upstream=_upstream(arguments.upstream),
        host=arguments.host,
        port=arguments.port,
        allowed_hosts=frozenset(map(_host_name, arguments.allow_host)),
        max_body=arguments.max_body * MIB,
        guards=tuple(map(overflow_guard, arguments.guard)),
        retry=Retry(
            max_retries=arguments.max_retries,
            base_delay=arguments.base_delay,
            max_wait=arguments.max_wait,
            stall_timeout=arguments.stall_timeout,
        ),
        rewrite_only=arguments.rewrite_only,
        log_text=arguments.log_text,
    )
    with needs_extra("proxy"):
        from agentloop.proxy.server import serve

    logger = trace_logger(arguments.log)
    assert logger
    asyncio.run(serve(settings, logger, lambda url: print(url, flush=True)))
    return 0
