"""What a refusal says.

The classifier blanks the names that an error quotes, since they say nothing of its kind. Here they are the clue.
"""

import re

from actors.domain.classify import excerpt
from actors.domain.classify.echoes import without_copies
from actors.domain.classify.reading import has, phrases, read
from actors.domain.conversation.messages import AssistantMessage
from actors.domain.recovery.reshaping.cues import Cue
from actors.domain.recovery.verdicts import provider_words


def plain_words(text: str) -> str:
    """Lower-case words between single spaces, with a space at each end."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])|\\+n|https?://\S*", " ", text)
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    # The figures in gpt-4-0613 and messages[120] are parts of names, not sizes.
    text = re.sub(r"(?<=\w)[-.\[](?=\d)", " x", text)
    return f" {' '.join(re.findall(r'[a-z0-9]+|[<>]|[^ -~]+', ' '.join(text.lower().split())))} "


class Complaint:
    def __init__(self, refusal: AssistantMessage) -> None:
        whole = excerpt(provider_words(refusal))
        text, _ = without_copies(whole)
        if not refusal.model.isalpha():  # a model may well have "vision" or "thinking" in its name
            text = text.replace(refusal.model, "")
        self.words, self.status = plain_words(text), read(whole, refusal.error_status).status
        self.author = refusal.provider, refusal.model
        # As in messages.3.content.0, input[3] and ["body", "messages", 3].
        found = re.search(r"\b(?:messages|input|contents)(?:\.|\[|\\*['\"], ?)(\d{1,6})\b", text)
        self.index = int(found[1]) if found else None
        # Request ids, times and sizes differ between two refusals that say the same.
        self.gist = plain_words(
            " ".join(it for it in re.findall(r"[\w-]+", text) if not re.search(r"\d", it))
        )

    def says(self, *listings: str) -> bool:
        """Whether it has a phrase from each of these comma-separated lists."""
        return all(has(self.words, phrases(listing)) for listing in listings)

    def fits(self, cue: Cue) -> bool:
        return any(self.says(*listings) for listings in cue)

    def repeats(self, other: "Complaint") -> bool:
        return (self.gist, self.index) == (other.gist, other.index)
