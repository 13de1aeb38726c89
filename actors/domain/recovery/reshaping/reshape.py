"""The answer to a refusal of form, and what the search needs to remember with it."""

from typing import TYPE_CHECKING, NamedTuple

from attrs import field, frozen

from actors.domain.shape import Shape

if TYPE_CHECKING:
    from actors.domain.recovery.reshaping.complaint import Complaint

UNCHANGED = "no change yet, in case the refusal was a one-off"


class Refused(NamedTuple):
    """A shape that was refused, and the steps that led to it."""

    shape: Shape
    complaint: "Complaint"
    is_content: bool
    changes: tuple[str, ...]


@frozen
class Reshape:
    """Send the request again, at once, in this shape."""

    shape: Shape
    # What this step changes, for people. It quotes no message.
    change: str
    # The refusals that it answers, from the first to the one that it builds on.
    path: tuple[Refused, ...] = field(default=(), repr=False, eq=False)

    @property
    def changes(self) -> tuple[str, ...]:
        """This step, after those of the earlier ones that are still in force."""
        earlier = self.path[-1].changes if self.path else ()
        return earlier if self.change == UNCHANGED else (*earlier, self.change)
