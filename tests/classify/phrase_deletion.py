"""Build the classifier again with some phrases left out."""

import importlib
import sys
from collections import Counter
from functools import cache
from pathlib import Path
from types import ModuleType
from unittest import mock

PACKAGE = "actors.domain.classify"
# The modules that hold or use a list of phrases, each after those that it imports.
USERS = ("vocabulary", "figures", "size_claims", "waits", "rules")
reading = importlib.import_module(f"{PACKAGE}.reading")


@cache
def _code(name):
    path = Path(reading.__file__).with_name(f"{name}.py")
    return compile(path.read_text(encoding="utf-8"), str(path), "exec")


def build(without=()):
    """Returns `classify_text`, and each phrase as (itself, how many earlier lists hold it)."""
    seen, listed, parse = Counter(), [], reading.phrases

    def phrases(listing):
        numbered = [(phrase, seen[phrase]) for phrase in parse(listing)]
        seen.update(phrase for phrase, _ in numbered)
        listed.extend(numbered)
        return tuple(entry[0] for entry in numbered if entry not in without)

    modules = {f"{PACKAGE}.{name}": ModuleType(f"{PACKAGE}.{name}") for name in USERS}
    with (
        mock.patch.dict(sys.modules, modules),
        mock.patch.object(reading, "phrases", phrases),
        mock.patch.object(sys.modules[PACKAGE], "vocabulary", modules[f"{PACKAGE}.vocabulary"]),
    ):
        for name, module in zip(USERS, modules.values(), strict=True):
            exec(_code(name), vars(module))
    return modules[f"{PACKAGE}.rules"].classify_text, listed
