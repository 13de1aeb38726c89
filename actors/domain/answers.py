"""Typed answers: what a model is told when its answer does not fit."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from actors.domain.conversation.cleaning import user_message
from actors.domain.conversation.messages import UserMessage
from actors.domain.errors import HandlerError

# A model that has been told twice what is wrong seldom gets it right later.
MOST_ANSWERS = 3
_COMPLAINT = "That answer does not fit the type that was asked for: "


class Output(Struct, frozen=True):
    """The type that a prompt's answer must have."""

    schema: Mapping[str, Any]
    # Raises ValueError, with a reason for the model to read.
    parse: Callable[[str], Any]


class Fit(Struct, frozen=True):
    value: Any


class Misfit(Struct, frozen=True):
    reason: str
    complaint: UserMessage


def judge_answer(output: Output, text: str) -> Fit | Misfit | HandlerError:
    try:
        return Fit(output.parse(text))
    except ValueError as error:
        return Misfit(str(error), complaint(output, str(error)))
    except Exception as error:
        mistake = HandlerError(f"The answer's type raised {type(error).__name__}: {error}")
        mistake.__cause__ = error
        return mistake


def complaint(output: Output, reason: str) -> UserMessage:
    # The schema is repeated, because a provider is free to ignore the request's.
    schema = msgspec.json.encode(output.schema).decode()
    return user_message(f"{_COMPLAINT}{reason}\nAnswer again, with only JSON of this schema: {schema}")


def is_complaint(text: str) -> bool:
    return text.startswith(_COMPLAINT)
