"""The settings that recovery follows."""

import random
from collections.abc import Callable

from attrs import field, frozen
from attrs.validators import ge, gt, optional


@frozen(kw_only=True)
class Retry:
    """How transient failures are repeated. Times are in seconds."""

    enabled: bool = True
    max_retries: int = field(default=3, validator=ge(0))
    base_delay: float = field(default=2.0, validator=ge(0))
    stall_timeout: float = field(default=300.0, validator=gt(0))
    max_wait: float = field(default=300.0, validator=ge(0))
    # Gives a number in [0, 1) for each wait. Pass a seeded one for repeatable runs.
    jitter: Callable[[], float] = random.random


@frozen(kw_only=True)
class Compaction:
    """When and how history is summarised. A budget left at None scales with the window."""

    enabled: bool = True
    reserve_tokens: int | None = field(default=None, validator=optional(ge(0)))
    keep_recent_tokens: int | None = field(default=None, validator=optional(ge(0)))
    instructions: str = ""
    # Mask old tool traffic before the window asks for it, because every turn pays for it again.
    save_early: bool = field(default=True, converter=bool)
    # Offer the tool `recall`. None offers it only in a session that has tools.
    recall: bool | None = None


@frozen(kw_only=True)
class Budget:
    """What one prompt may spend. Tokens are input, cache and output together."""

    tokens: int | None = field(default=None, validator=optional(gt(0)))
    seconds: float | None = field(default=None, validator=optional(gt(0)))
