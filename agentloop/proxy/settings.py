"""What the person who starts a proxy can choose."""

from attrs import field, frozen

from actors.domain.hooks import MessageEndHandler
from actors.domain.policies import Retry

MIB = 2**20
# Twice what Anthropic takes. A client's history goes on growing after the model stops seeing all of it.
DEFAULT_MAX_BODY = 64 * MIB


@frozen(kw_only=True)
class Settings:
    # With no slash at its end.
    upstream: str
    host: str = "127.0.0.1"
    port: int = 0
    # Names besides loopback's own that a Host or an Origin may give.
    allowed_hosts: frozenset[str] = frozenset()
    max_body: int = DEFAULT_MAX_BODY
    guards: tuple[MessageEndHandler, ...] = ()
    retry: Retry = field(factory=Retry)
    # Put overflows into the wording that clients recognise, and mend nothing.
    rewrite_only: bool = False
    # Put the upstream's own words in the log.
    log_text: bool = False
