"""Ask a model for the rest of a cut reply, and find where its new text joins the old.

The model is asked to repeat the last words first. That shows the exact joint, even inside a word. A model
may also start again, or go straight on. What looks like another reply altogether is never joined.
"""

from actors.domain.conversation.messages import AssistantMessage, Message, Text, UserMessage

# Long enough not to recur by chance, and short enough to be copied exactly.
ANCHOR_LENGTH = 40
# Two texts that share a start of this length are two tries at one reply.
SAME_START = 16
_MARKUP = "#*_`>\"' "
_ASK = (
    "The connection broke, and your last message was cut off. Go on with it, and with any tool call that was "
    "to follow it. Say nothing of the break. Start by repeating its last words exactly, which were:\n\n"
)


def _anchor(said: str) -> str:
    """It starts at a word where there is one."""
    tail = said[-ANCHOR_LENGTH:]
    words = tail.partition(" ")[2] if len(said) > ANCHOR_LENGTH else tail
    return (words if len(words.strip()) > ANCHOR_LENGTH // 2 else tail).lstrip()


def is_mid_sentence(said: str) -> bool:
    last = said.rstrip()[-1:]
    return last.isalnum() or last == ","


def ask_for_rest(said: str) -> list[Message]:
    """A last message of the assistant's own would be simpler, but few servers take one as begun."""
    return [AssistantMessage((Text(said),)), UserMessage((Text(_ASK + _anchor(said)),))]


def overlap(said: str, new: str, *, ended: bool, restarts: bool = False) -> int | None:
    """How many characters at the start of `new` the client has already. None while more text could tell.

    `restarts` says that the model was not asked for the rest, but for the whole reply again. Raises ValueError
    if the two cannot be joined.
    """
    if not said:
        return 0
    text = new.lstrip()
    repeats = [said.lstrip()] if restarts else [said.lstrip(), _anchor(said)]
    if not ended and any(repeat.startswith(text) for repeat in repeats):
        return None
    for repeat in repeats:
        if text.startswith(repeat) or text == repeat.rstrip():
            return len(new) - len(text) + len(repeat)
    if restarts or (len(text) >= SAME_START and any(r.startswith(text[:SAME_START]) for r in repeats)):
        raise ValueError("the model began another reply")
    if not (opening := new.lstrip(_MARKUP + "\n")) and not ended:
        return None
    if opening[:1].isupper() and not new.startswith(" "):
        raise ValueError("the model began another reply")
    return 0
