"""Finishing a prompt later: after a failure, an abort, a kill or a pause for approval."""

import shutil

import pytest
from support import CALL, DONE, MODEL, listening, scripted_session, texts

import agentloop

pytestmark = pytest.mark.anyio
BAD_KEY = {"error": "401 invalid api key"}


class Shop:
    """Each call copies the record as a kill inside that call would leave it."""

    def __init__(self, folder, approved=("pay",)):
        self.path, self.ran = folder / "shop.jsonl", []
        self.tools = [self._tool(name, name in approved) for name in ("pay", "mail", "look")]

    def _tool(self, name, needs_approval):
        async def run(context: agentloop.ToolContext):
            self.ran.append(context.deps or name)
            shutil.copy(self.path, self.path.with_suffix(f".{name}"))
            return f"{name} is done"

        return agentloop.tool(run, name=name, needs_approval=needs_approval)

    def open(self, *calls, killed_in=None):
        replies = (
            [{"tool_calls": [{"name": name, "id": f"{name}{at}"} for at, name in enumerate(calls)]}]
            if calls
            else []
        )
        path = self.path.with_suffix(f".{killed_in}") if killed_in else self.path
        return scripted_session([*replies, DONE], tools=self.tools, record=path)


def heard(session):
    return [message.text for message in session.record.context() if message.role == "toolResult"]


async def test_a_failed_prompt_is_finished_with_no_second_message():
    async with scripted_session([BAD_KEY, DONE]) as session:
        assert not session.unfinished
        await session.prompt("Hi")
        assert session.unfinished
        assert (await session.resume()).text == "Done."
        assert texts(session.record.context()) == ["Hi", "Done."]
        with pytest.raises(agentloop.SessionError, match="nothing to resume"):
            await session.resume()


async def test_after_a_kill_the_started_call_is_unknown_and_the_later_one_runs(tmp_path):
    shop = Shop(tmp_path, approved=())
    async with shop.open("look", "pay", "mail") as session:
        await session.prompt("Go.")
    shop.ran.clear()
    async with shop.open(killed_in="pay") as session:
        assert (await session.resume()).outcome == "answered"
        look, pay, mail = heard(session)
    assert (shop.ran, look, mail, "unknown" in pay) == (["mail"], "look is done", "mail is done", True)


async def test_a_new_prompt_after_a_kill_runs_nothing_and_says_what_is_known(tmp_path):
    shop = Shop(tmp_path, approved=())
    async with shop.open("pay", "mail") as session:
        await session.prompt("Go.")
    shop.ran.clear()
    async with shop.open(killed_in="pay") as session:
        await session.prompt("Never mind.")
        pay, mail = heard(session)
    assert (shop.ran, "unknown" in pay, mail[:7]) == ([], True, "Not run")


async def test_a_pause_outlives_the_session_and_no_call_runs_meanwhile(tmp_path):
    shop = Shop(tmp_path)
    async with shop.open("look", "pay", "pay") as session:
        result = await session.prompt("Go.")
        assert (result.outcome, result.pending, shop.ran) == ("paused", session.pending, [])
    async with shop.open() as session:
        assert [call.id for call in session.pending] == ["pay1", "pay2"]
        result = await session.resume(approve=["pay2"], deny={"pay1": "Too old."}, deps="ann")
        assert (result.outcome, session.pending, shop.ran) == ("answered", (), ["ann", "ann"])
        assert heard(session) == ["look is done", "Not run: it was denied. Too old.", "pay is done"]


@pytest.mark.parametrize(
    ("decision", "problem"),
    [
        ({}, "must be approved or denied"),
        ({"approve": ["pay0"]}, "must be approved or denied"),
        ({"approve": ["pay0", "pay1", "pay9"]}, "no such call"),
        ({"approve": ["pay0", "pay1"], "deny": {"pay1": "No."}}, "both"),
    ],
)
async def test_a_wrong_decision_runs_nothing(tmp_path, decision, problem):
    shop = Shop(tmp_path)
    async with shop.open("pay", "pay") as session:
        await session.prompt("Go.")
        with pytest.raises(agentloop.SessionError, match=problem):
            await session.resume(**decision)
        with pytest.raises(TypeError, match="list of call ids"):
            await session.resume(approve="pay0")
        with pytest.raises(agentloop.SessionError, match="approval"):
            await session.compact()
        assert (shop.ran, len(session.pending)) == ([], 2)


async def test_a_prompt_during_a_pause_denies_the_calls(tmp_path):
    shop = Shop(tmp_path)
    async with shop.open("pay") as session:
        await session.prompt("Go.")
        assert (await session.prompt("No, stop.")).outcome == "answered"
        assert (shop.ran, session.pending, "not approved" in heard(session)[0]) == ([], (), True)


async def test_an_approved_call_that_was_killed_is_not_offered_again(tmp_path):
    shop = Shop(tmp_path)
    async with shop.open("pay") as session:
        await session.prompt("Go.")
        await session.resume(approve=["pay0"])
    async with shop.open(killed_in="pay") as session:
        assert session.pending == ()
        await session.resume()
        assert (shop.ran, "unknown" in heard(session)[0]) == (["pay"], True)


async def test_no_branch_runs_a_started_call_again(tmp_path):
    shop = Shop(tmp_path)
    async with shop.open("pay", "mail") as session:
        await session.prompt("Go.")
        paused, start = session.record.leaf_id, session.record.entries[0].id
        await session.branch(start)
        assert session.pending == ()
        await session.branch(paused)
        await session.resume(approve=["pay0"])
        for entry in session.record.entries:
            await session.branch(entry.id)
            assert session.pending == ()
            if session.unfinished:
                await session.resume()
    assert shop.ran == ["pay", "mail"]


async def test_a_prompt_that_only_a_summary_holds_is_resumed(tmp_path):
    task, path = "Count the crates. " * 300, tmp_path / "r.jsonl"
    async with scripted_session(
        [{"text": "word " * 900, **CALL, "times": 2}, BAD_KEY], record=path
    ) as session:
        await session.prompt(task)
        assert (await session.compact()).outcome == "compacted"
        assert [message.role for message in session.record.context()] == ["user", "assistant", "toolResult"]
    provider, requests = listening(lambda _, reply: reply.text("Nine."))
    async with agentloop.open_session(provider, model=MODEL, record=path) as session:
        assert (await session.resume()).text == "Nine."
        await session.compact()
        assert not session.unfinished
    assert task in requests[0].messages[0].text


async def test_answers_that_never_fit_are_taken_back_and_the_prompt_can_be_resumed():
    async with scripted_session([{"text": "Many.", "times": 3}, {"text": '{"value": 4}'}]) as session:
        failed = await session.prompt("How many?", output=dict[str, int])
        assert (failed.outcome, failed.output, texts(session.record.context())) == (
            "failed",
            None,
            ["How many?"],
        )
        assert (await session.resume(output=dict[str, int])).output == {"value": 4}


async def test_a_call_that_waits_or_runs_is_not_shown_as_unknown(tmp_path):
    async def pay():
        return repr(heard(session))

    path, tools = tmp_path / "r.jsonl", [agentloop.tool(pay, needs_approval=True)]
    async with scripted_session(
        [{"tool_calls": [{"name": "pay"}]}, DONE], tools=tools, record=path
    ) as session:
        await session.prompt("Go.")
        assert heard(session) == []
        assert agentloop.read_record(path).context() == session.record.context()
        await session.resume(approve=[session.pending[0].id])
        assert heard(session) == ["[]"]


async def test_a_killed_record_reads_as_its_model_would_be_told(tmp_path):
    shop = Shop(tmp_path, approved=())
    async with shop.open("pay", "mail") as session:
        await session.prompt("Go.")
    pay, mail = texts(agentloop.read_record(tmp_path / "shop.pay").context()[-2:])
    assert ("unknown" in pay, mail[:7]) == (True, "Not run")


async def test_a_branch_at_a_paused_reply_can_decide_again_on_what_never_ran(tmp_path):
    shop = Shop(tmp_path)
    async with shop.open("pay", "pay") as session:
        await session.prompt("Go.")
        reply_id = session.record.entries[1].id
        await session.resume(approve=["pay0"], deny={"pay1": "No."})
        await session.branch(reply_id)
        assert [call.id for call in session.pending] == ["pay1"]
        await session.resume(approve=["pay1"])
        first, second = heard(session)
    assert (shop.ran, "unknown" in first, second) == (["pay", "pay"], True, "pay is done")


@pytest.mark.parametrize("task", ["Count.", "Count the crates. " * 3000])
@pytest.mark.parametrize("earlier", [0, 3])
async def test_a_compaction_leaves_a_failed_prompt_unfinished(task, earlier):
    async with scripted_session([*[{"text": "word " * 900}] * earlier, BAD_KEY, DONE]) as session:
        for text in [*["Hi"] * earlier, task]:
            await session.prompt(text)
        await session.compact()
        assert (await session.resume()).text == "Done."
        assert task in "".join(texts(session.record.context()))
