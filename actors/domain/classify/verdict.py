"""What an error comes to."""

from typing import Literal

from attrs import frozen

Kind = Literal["overflow", "transient", "stop"]
Fault = Literal["form", "unavailable", "content"]


@frozen
class Verdict:
    kind: Kind
    reason: str
    rule: str
    limit: int | None = None
    requested: int | None = None
    retry_after: float | None = None
    # An overflow of bytes, or of the number of images, which can happen with few tokens.
    in_bytes: bool = False
    # Why a `stop` stops. The request's "form" may be reshaped, and another model may answer when this one is
    # "unavailable" (the key, the credit, the model's name). A refusal of "content" is final.
    fault: Fault | None = None
    # An overflow that the words only suggest. It is one if the request is large, else a refusal of its form.
    doubtful: bool = False
