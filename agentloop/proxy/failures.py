"""What cannot be mended, as the client's own format would say it."""

from math import ceil
from urllib.parse import quote

from aiohttp import web
from attrs import frozen

from actors.domain.classify import Verdict
from actors.domain.recovery.advice import lifts_in
from actors.domain.recovery.verdicts import provider_words
from agentloop.proxy.attempt import Outcome
from agentloop.proxy.upstream import Headers
from agentloop.wire import CODECS, codec_for
from agentloop.wire.codec import Codec
from agentloop.wire.errors import error_type
from agentloop.wire.fields import dumps, loads

# Holds the upstream's own words when an overflow has been reworded.
ORIGINAL_HEADER = "x-agentloop-original-error"
_HEADER_CHARACTERS = 300
# An error inside a 200 has only its type to show which of these it is.
_TYPED = (401, 402, 403, 404, 429, 529)


def own_error(request: web.BaseRequest, status: int, text: str) -> web.Response:
    anthropic = "anthropic-version" in request.headers
    codec = codec_for(request.path) or CODECS["anthropic" if anthropic else "chat"]
    return _response(codec, status, text, Headers())


def _response(codec: Codec, status: int, text: str, headers: Headers) -> web.Response:
    headers["Content-Type"] = "application/json"
    return web.Response(status=status, headers=headers, body=dumps(codec.error_body(status, text)))


@frozen
class Unmended:
    codec: Codec
    outcome: Outcome
    verdict: Verdict
    # Why an overflow was not repaired.
    explanation: str = ""

    @property
    def status(self) -> int:
        if self.verdict.kind == "overflow":
            return 400
        words = provider_words(self.outcome.reply)
        typed = (status for status in _TYPED if error_type(status).removesuffix("_error") in words)
        fallback = 400 if self.verdict.fault in ("form", "content") else 502
        return self.outcome.reply.error_status or next(typed, fallback)

    @property
    def text(self) -> str:
        verdict = self.verdict
        if verdict.kind == "overflow":
            return f"{self.codec.overflow_text(verdict.limit, verdict.requested)} {self.explanation}".rstrip()
        words = provider_words(self.outcome.reply)
        return f"{words} {lifts_in(verdict.retry_after)}" if verdict.retry_after else words

    def event(self) -> bytes:
        return self.codec.error_event(self.status, self.text)

    def response(self, notes: dict[str, str]) -> web.Response:
        outcome, wait = self.outcome, self.verdict.retry_after
        headers = outcome.headers.copy()
        headers.update(notes)
        if wait is not None:
            headers.setdefault("Retry-After", str(ceil(wait)))
        if self._needs_no_change():
            return web.Response(status=self.status, headers=headers, body=outcome.body)
        if self.verdict.kind == "overflow":
            words = provider_words(outcome.reply)[:_HEADER_CHARACTERS]
            headers[ORIGINAL_HEADER] = quote(words, safe=" ,.:;()'\"{}[]<>=/").strip()
            headers.popall("x-should-retry", None)
        return _response(self.codec, self.status, self.text, headers)

    def _needs_no_change(self) -> bool:
        """Whether the upstream sent the format's own error, and an overflow in the vendor's own terms."""
        outcome, model = self.outcome, self.codec.error_body(400, self.codec.overflow_text())
        if outcome.body is None or outcome.status != self.status or self.explanation:
            return False
        try:
            body = loads(text := outcome.body.decode())
            is_shaped = body.keys() >= model.keys() and isinstance(body["error"]["message"], str)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return False
        sign = model["error"].get("code") or model["error"]["message"]
        return is_shaped and (self.verdict.kind != "overflow" or sign in text)
