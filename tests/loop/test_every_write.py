"""One eventful conversation, with something going wrong at each of its writes in turn."""

import asyncio
import contextlib
from itertools import count

import pytest
from support import assert_acceptable, texts

import agentloop
from actors.store import MemoryStore

pytestmark = pytest.mark.anyio
STOCK = dict[str, int]


class SlowStore(MemoryStore):
    """Takes its time over each write, as a database does. `trouble` comes in the middle of the write `at`."""

    def __init__(self, at=None, trouble=None):
        super().__init__()
        self.at, self.trouble, self.writes = at, trouble, 0

    async def append(self, entries):
        await self.sync()
        await super().append(entries)

    async def sync(self):
        self.writes += 1
        if self.writes == self.at:
            self.trouble()
        await asyncio.sleep(1)


class Job:
    """A retry, calls in turn and at once, an approval, an overflow and an answer that does not fit."""

    def __init__(self):
        self.ran, self.finished, self.requests = [], [], []
        self.errors = {0: "529 overloaded", 1: agentloop.MARKER}
        self.tools = [
            self._tool("look", concurrent=True),
            self._tool("mail"),
            self._tool("pay", needs_approval=True),
        ]
        self.provider = agentloop.provider("p")(self._respond)
        self.batches = [["look", "look", "mail"], ["mail", "pay", "pay"]]
        self.answers = ["Nine."]

    def _tool(self, name, **options):
        async def run(context: agentloop.ToolContext):
            self.ran.append(context.call_id)
            await asyncio.sleep(0.1)
            self.finished.append(context.call_id)
            return f"{context.call_id} is done. " + "word " * 300

        return agentloop.tool(run, name=name, **options)

    async def _respond(self, request, reply):
        assert_acceptable(request.messages)
        self.requests.append(request)
        if request.purpose == "summary":
            await reply.text("Work is under way.")
        elif error := self.errors.pop(2 - len(self.batches), None):
            raise agentloop.ProviderError(error)
        elif self.batches:
            for at, name in enumerate(self.batches.pop(0)):
                await reply.tool_call(name, id=f"{name}{len(self.batches)}{at}")
        else:
            await reply.text(self.answers.pop() if self.answers else '{"crates": 9}')

    def open(self, record):
        return agentloop.open_session(
            self.provider, model=agentloop.Model("m"), tools=self.tools, record=record
        )

    async def finish(self, session):
        """Prompt, and resume for as long as that is needed."""
        results = []
        for _ in range(6):
            with contextlib.suppress(agentloop.RecordError):
                if not session.record.context():
                    results.append(await session.prompt("Count the crates.", output=STOCK))
                elif session.unfinished:
                    results.append(await session.resume([call.id for call in session.pending], output=STOCK))
        assert session.record.context()[-1].text == '{"crates": 9}'
        assert len(self.ran) == len(set(self.ran))
        assert all("Count the crates." in "".join(texts(r.messages)) for r in self.requests)
        assert not [result.error for result in results if result.outcome == "failed"]
        return results


async def at_each_write(trouble):
    """Gives a session, its job and its store, until a run ends before the write that is meant."""
    for at in count(1):
        job, store = Job(), SlowStore(at)
        async with job.open(store) as session:
            store.trouble = lambda session=session: trouble(session)
            yield session, job, store
        if store.writes < at:
            assert at > 20
            return


def stored_texts(store):
    return [entry.message.text for entry in store.read() if hasattr(entry, "message")]


async def test_a_write_that_fails_costs_no_result_and_repeats_no_call():
    def fail(_):
        raise agentloop.RecordError("The disk is full.")

    async for session, job, store in at_each_write(fail):
        await job.finish(session)
        stored = "".join(stored_texts(store))
        assert all(f"{call_id} is done" in stored for call_id in job.finished), store.at


async def test_after_an_abort_during_a_write_nothing_starts_and_the_prompt_can_be_resumed():
    seen = []

    def abort(session):
        session.abort()
        seen.append(len(job.ran) + len(job.requests))

    def settled(event):
        if event.type == "agent_settled" and seen:
            assert seen.pop() == len(job.ran) + len(job.requests)

    async for session, job, _ in at_each_write(abort):
        session.subscribe(settled)
        await job.finish(session)


@pytest.mark.parametrize("send", ["steer", "follow_up"])
async def test_a_message_sent_during_a_write_enters_once_unless_the_prompt_pauses(send):
    async for session, job, store in at_each_write(lambda session: getattr(session, send)("And boxes.")):
        results = await job.finish(session)
        handed_back = [result.outcome for result in results if result.undelivered]
        entered = stored_texts(store).count("And boxes.")
        assert (entered, handed_back) in ((1, []), (0, ["paused"])) or store.writes < store.at


async def test_a_caller_that_is_cancelled_during_a_write_can_go_on_at_once():
    callers = []
    async for session, job, _ in at_each_write(lambda _: callers[-1].cancel()):
        callers.append(asyncio.ensure_future(job.finish(session)))
        await asyncio.wait(callers)
        with pytest.raises(ValueError, match="no entry"):
            await session.branch("none")  # it is served once the cancelled prompt has settled
        await job.finish(session)


async def test_a_session_that_is_closed_during_a_write_leaves_a_record_that_goes_on():
    for at in range(1, 25):
        job, leave = Job(), asyncio.Event()
        store = SlowStore(at, leave.set)
        async with job.open(store) as session:
            first = asyncio.ensure_future(job.finish(session))
            await leave.wait()
        await asyncio.gather(first, return_exceptions=True)
        async with job.open(store) as session:
            await job.finish(session)
        assert "unknown" not in "".join(stored_texts(store))


async def test_after_a_kill_at_any_write_the_prompt_is_finished_and_no_call_runs_twice():
    def kill(_):
        left.append((list(store.read()), list(job.ran), list(job.batches)))

    left = []
    async for session, job, store in at_each_write(kill):  # noqa: B007 (kill reads it)
        await job.finish(session)
    for entries, ran, batches in left:
        survivor, record = Job(), MemoryStore()
        survivor.ran, survivor.batches = ran, batches
        await record.append(entries)
        async with survivor.open(record) as session:
            await survivor.finish(session)


async def test_a_file_that_is_torn_after_any_line_never_runs_a_call_without_approval(tmp_path):
    whole, job = tmp_path / "whole.jsonl", Job()
    async with job.open(whole) as session:
        await job.finish(session)
    data = whole.read_bytes()
    for end in [at + 10 for at, byte in enumerate(data) if byte == ord("\n")]:
        (torn := tmp_path / f"{end}.jsonl").write_bytes(data[:end])
        survivor = Job()
        survivor.batches, survivor.errors = [], {}
        async with survivor.open(torn) as session:
            if session.unfinished:
                await session.resume(deny={call.id: "No." for call in session.pending})
        assert not [call_id for call_id in survivor.ran if f"{call_id} is done".encode() in data[:end]]
        was_approved = b'"started":["mail00"]' in data[:end]
        assert was_approved or not {"pay01", "pay02"} & set(survivor.ran)
