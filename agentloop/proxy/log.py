"""One structured line for each recovery. A healthy request writes none."""

from attrs import frozen

from actors.domain.recovery.machine import Attempt, Recovery, Wait
from actors.domain.recovery.reshaping import Reshape
from actors.domain.recovery.verdicts import provider_words
from actors.tracing import Logger


@frozen
class RequestLog:
    logger: Logger
    # Ties the lines of one request together.
    number: int
    with_text: bool

    def __call__(self, event: str, text: str | None = None, **fields: object) -> None:
        """`text` is a server's own words, with keys removed. They may quote the request."""
        if self.with_text and text:
            fields["text"] = text
        self.logger.info(event, request=self.number, **fields)

    def repeat(self, attempt: Attempt, state: Recovery, action: Wait | Reshape, **fields: object) -> None:
        reply, verdict = attempt.reply, attempt.verdict
        fields = {"status": reply.error_status, "rule": verdict and verdict.rule, **fields}
        if isinstance(action, Wait):
            self(
                "repeated",
                provider_words(reply),
                **fields,
                retry=state.retries,
                wait=round(action.seconds, 3),
            )
        else:
            self("reshaped", provider_words(reply), **fields, change=action.change)
