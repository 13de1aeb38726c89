"""What a session knows of each of its models, and which of them answers."""

import asyncio
from collections.abc import Sequence, Set

from attrs import evolve
from msgspec.structs import replace

from actors.domain.compaction.sizing import SizeEstimator
from actors.domain.compaction.windows import restored
from actors.domain.conversation.context import wrote
from actors.domain.conversation.entries import FALLBACK, SHAPE, Entry, OtherEntry
from actors.domain.conversation.messages import Usage
from actors.domain.shape import ORIGINAL, Shape
from actors.protocol import Endpoint
from actors.repair import Writer
from actors.session.history import History

# Seconds before a model that could not answer is asked again. Most outages are over by then.
COOL_DOWN = 300.0


class ModelState:
    __slots__ = ("down_until", "endpoint", "estimator", "guess", "key", "reader", "shape")

    def __init__(self, key: int, endpoint: Endpoint, lessons: Sequence[Entry]) -> None:
        self.key, self.endpoint = key, endpoint
        self.reader = endpoint.name, endpoint.model.name
        self.estimator, self.guess = restored(
            lessons, self.reader, endpoint.model.context_window, endpoint.exact_usage
        )
        self.shape = endpoint.shapes.get(endpoint.model.name, ORIGINAL)
        for entry in lessons:
            if (
                type(entry) is OtherEntry
                and (data := entry.data)
                and (data.get("provider"), data.get("model")) == self.reader
            ):
                self.shape = Shape.from_json(data.get("shape") or {})
        self.down_until = 0.0

    @property
    def max_tokens(self) -> int:
        return self.max_tokens_in(self.shape)

    def max_tokens_in(self, shape: Shape) -> int:
        declared = self.endpoint.model.max_tokens
        return min(declared, shape.max_tokens) if shape.max_tokens else declared

    def as_writer(self) -> Writer:
        model = evolve(self.endpoint.model, max_tokens=self.max_tokens)
        return Writer(self.key, model, self.estimator, self.shape, self.endpoint.wire_changes)


class Models:
    __slots__ = ("_all", "_answering", "_history", "current")

    def __init__(
        self, history: History, endpoints: Sequence[Endpoint], answering: int, lessons: Sequence[Entry]
    ) -> None:
        """The first `answering` endpoints answer, in order of choice. One more may follow, for summaries."""
        self._history = history
        self._all = [ModelState(key, endpoint, lessons) for key, endpoint in enumerate(endpoints)]
        self._answering = self._all if answering == len(endpoints) else self._all[:answering]
        self.current = self._all[0]
        self.measure_afresh()

    @property
    def size(self) -> int:
        return self.current.estimator.size(self._history.weight)

    def measure_afresh(self) -> None:
        """The context is another one, or another model's. Only usage that still describes it is believed."""
        state, history = self.current, self._history
        state.estimator = state.estimator.anchored_at(0, 0)
        if (measured := history.context.measured) and wrote(state.reader, measured[0]):
            state.estimator = state.estimator.after_reply(
                history.preamble_weight + measured[1], measured[0].usage
            )

    def after_reply(self, weight: int, usage: Usage) -> None:
        state = self.current
        state.estimator = state.estimator.after_reply(weight, usage)
        if state.guess.on_trial:
            state.estimator, state.guess = state.guess.after_reply(state.estimator)

    def after_rewrite(self, tokens: int) -> None:
        self.current.estimator = self.current.estimator.anchored_at(tokens, self._history.weight)

    def after_removal(self) -> None:
        if self._history.weight < self.current.estimator.anchor_weight:
            self.measure_afresh()

    async def learn_window(
        self, estimator: SizeEstimator, key: int | None = None, rejected: int | None = None
    ) -> None:
        """`rejected` is the size of the request whose rejection taught this."""
        state = self.current if key is None else self._all[key]
        if estimator.window < state.estimator.window:
            state.guess = state.guess.after_lowering(state.estimator, estimator, rejected)
            if not state.guess.provisional:
                await self._note_window(state, estimator)
        state.estimator = estimator

    async def after_threshold_compaction(self) -> None:
        """A window that was only guessed has just cost history. It is tried again once it has cost enough."""
        state = self.current
        if state.estimator.window < state.estimator.ceiling and not state.guess.provisional:
            estimator, guess = state.guess.after_compaction(state.estimator)
            await self._note_window(state, estimator)
            state.estimator, state.guess = estimator, guess

    async def _note_window(self, state: ModelState, estimator: SizeEstimator) -> None:
        declared, stated = state.endpoint.model.context_window, estimator.window == estimator.ceiling
        await self._history.note_window(state.reader, declared, estimator.window, stated)

    async def learn_shape(self, key: int, shape: Shape, changes: Sequence[str]) -> None:
        state = self._all[key]
        if shape == state.shape:
            return
        provider, model = state.reader
        await self._history.note(
            SHAPE, {"provider": provider, "model": model, "changes": list(changes), "shape": shape.to_json()}
        )
        state.shape, state.endpoint.shapes[model] = shape, shape.shared()

    def writers(self) -> list[Writer]:
        """Who is asked for a summary, in turn."""
        now, summariser = asyncio.get_running_loop().time(), self._all[len(self._answering) :]
        others = [state for state in self._answering if state is not self.current]
        chosen = [*summariser, *([self.current, *others] if others or not summariser else [])]
        return [state.as_writer() for state in sorted(chosen, key=lambda state: state.down_until > now)]

    def has_other(self, failed: Set[int]) -> bool:
        return any(state is not self.current and state.key not in failed for state in self._answering)

    def cool_down(self, key: int, stated_wait: float | None = None) -> None:
        self._all[key].down_until = asyncio.get_running_loop().time() + max(COOL_DOWN, stated_wait or 0)

    def end_cool_down_of_roomier(self, window: int) -> str | None:
        """Returns the name of a model of earlier choice whose window is larger, if there is one."""
        for state in self._answering[: self.current.key]:
            if state.estimator.ceiling > window:
                state.down_until = 0
                return state.reader[1]
        return None

    async def fall_back(self, failed: Set[int], error: str) -> None:
        """Turn to the first model that has not `failed` this request. One that is cooling down is the last resort."""
        now = asyncio.get_running_loop().time()
        state = min(
            (one for one in self._answering if one.key not in failed), key=lambda one: one.down_until > now
        )
        await self._history.note(
            FALLBACK, {"provider": state.reader[0], "model": state.reader[1], "error": error}
        )
        self._turn_to(state)

    def prefer_first(self) -> None:
        """Go back to a better model, if one has cooled down."""
        now = asyncio.get_running_loop().time()
        if state := next((one for one in self._answering[: self.current.key] if one.down_until <= now), None):
            self._turn_to(state)

    def _turn_to(self, state: ModelState) -> None:
        if not state.estimator.calibrated:  # another tokenizer is a better guess than none
            density = self.current.estimator.unanchored(self._history.weight).density
            state.estimator = replace(state.estimator, density=max(density, state.estimator.density))
        self.current = state
        self._history.read_as(state.reader)
        self.measure_afresh()
