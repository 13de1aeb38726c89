"""From a URL, as people write it, to its database."""

import os
import re
from collections.abc import Callable
from functools import partial

from actors.domain.errors import RecordError
from agentloop.extras import needs_extra
from agentloop.storage.sql.database import Database

# SQLAlchemy's URLs may name a driver after a plus.
_URL = re.compile(r"(sqlite|postgres(?:ql)?)(?:\+\w+)?://(.*)", re.IGNORECASE | re.DOTALL)


def locate(url: str) -> Callable[[], Database]:
    """The function is called for each use, because a forked process needs connections of its own."""
    if not (match := _URL.fullmatch(url.strip())):
        raise RecordError("A database's URL must start with sqlite:/// or postgresql://")
    scheme, rest = match.groups()
    if scheme.lower() != "sqlite":
        with needs_extra("postgres"):
            from agentloop.storage.sql import postgres

        return partial(postgres.database_at, f"postgresql://{rest}")
    if not rest.startswith("/") or rest in ("/", "/:memory:") or "?" in rest or "\0" in rest:
        raise RecordError(
            "A SQLite URL names a file and nothing else: sqlite:///relative.db or sqlite:////absolute.db"
        )
    from agentloop.storage.sql import sqlite

    try:
        return partial(sqlite.database_at, os.path.realpath(os.path.expanduser(rest[1:])))
    except OSError as error:
        raise RecordError(f"The database {rest[1:]} cannot be found: {error.strerror}") from error
