"""What is given up to save tokens, what is kept through a compaction, and how the rest comes back."""

import re
from itertools import pairwise

import anyio
import pytest
from support import assert_acceptable, listening

import agentloop

pytestmark = pytest.mark.anyio
LARGE = agentloop.Model("m", 1_000_000)


async def read(number: int, note: str = "", words: int = 800) -> str:
    return f"See src/part_{number}/main.py. " + "data " * words + f"The code of {number} is {number * 7}."


class Agent:
    """A prompt is `read N`, which reads N files, `recall QUERY`, or anything else."""

    def __init__(self, **arguments):
        self.provider, self.requests = listening(self._respond)
        self._arguments, self._left, self._read = arguments, 0, 0

    async def _respond(self, request, reply):
        last = request.messages[-1]
        verb, _, rest = last.text.partition(" ") if last.role == "user" else ("", "", "")
        self._left = int(rest) if verb == "read" else self._left
        if request.purpose == "summary":
            await reply.text("Notes.")
        elif verb == "recall":
            query, _, page = rest.partition(" @")
            await reply.tool_call("recall", {"query": query, "page": int(page or 1)})
        elif self._left:
            self._left, self._read = self._left - 1, self._read + 1
            await reply.text(
                f"Reading {self._read}." + " It matters, and this is why." * (self._read % 10 == 0) * 8
            )
            await reply.tool_call("read", {"number": self._read, **self._arguments})
        else:
            await reply.text(
                last.text if last.role == "toolResult" and last.tool_name == "recall" else "Done."
            )

    def open(self, model=LARGE, tools=(read,), **options):
        return agentloop.open_session(self.provider, model=model, tools=tools, **options)

    @property
    def seen(self):
        return "\n".join(message.text for message in self.requests[-1].messages)

    @property
    def rewrites(self):
        replies = [request.messages for request in self.requests if request.purpose == "reply"]
        return sum(later[: len(earlier)] != list(earlier) for earlier, later in pairwise(replies))


async def test_old_results_are_masked_in_large_steps_and_their_names_and_calls_stay():
    agent = Agent()
    async with agent.open() as session:
        await session.prompt("read 100")
        assert session.tokens < 40_000
    messages = agent.requests[-1].messages
    assert [call.arguments["number"] for m in messages if m.role == "assistant" for call in m.tool_calls] == [
        *range(1, 101)
    ]
    assert re.fullmatch(
        r'\[Masked: recall\("\w+"\) shows it. It named: src/part_1/main.py\]', messages[2].text
    )
    assert "The code of 96 is" in agent.seen
    assert (agent.rewrites, {request.purpose for request in agent.requests}) == (3, {"reply"})


async def test_much_older_turns_are_folded_and_stay_within_reach():
    agent = Agent(note="a line of code\n" * 300)
    async with agent.open() as session:
        for _ in range(8):
            await session.prompt("read 20")
        assert session.tokens < 70_000
        assert all(f"src/part_{number}/main.py" in agent.seen for number in range(1, 161))
        assert all(f"Reading {number}. It matters" in agent.seen for number in range(10, 161, 10))
        assert "Reading 1." not in agent.seen
        assert (agent.seen.count("read 20"), " to read): recall" in agent.seen) == (8, True)
        assert_acceptable(agent.requests[-1].messages)
        assert "The code of 3 is 21." in (await session.prompt("recall CODE OF 3 IS")).text


@pytest.mark.parametrize(("pause", "rewrites"), [(0, 0), (600, 1)])
async def test_a_small_gain_is_taken_only_when_the_cache_has_expired(pause, rewrites):
    agent = Agent()
    async with agent.open() as session:
        await session.prompt("read 10")
        await anyio.sleep(pause)
        await session.prompt("Go on.")
    assert agent.rewrites == rewrites


async def test_a_smaller_gain_is_enough_between_prompts():
    agent = Agent()
    async with agent.open() as session:
        await session.prompt("read 20")
        assert agent.rewrites == 0
        await session.prompt("Go on.")
    assert agent.rewrites == 1


async def test_one_setting_turns_early_saving_off():
    agent = Agent()
    async with agent.open(compaction=agentloop.Compaction(save_early=False)) as session:
        await session.prompt("read 100")
    assert (agent.rewrites, [tool.name for tool in agent.requests[-1].tools]) == (0, ["read"])


async def test_a_paste_stays_and_so_does_a_document_that_little_has_followed():
    agent, paste = Agent(words=100_000), "clause " * 60_000
    async with agent.open() as session:
        for text in [paste, "read 1", *["word " * 2000] * 10]:
            await session.prompt(text)
    assert (agent.rewrites, paste in agent.seen) == (0, True)


async def test_the_users_words_outlast_every_compaction_and_the_longest_go_first(tmp_path):
    agent, rules = Agent(), [f"Rule {number}: use cents." for number in range(30)]
    for rule in rules:
        async with agent.open(agentloop.Model("m", 8000), record=tmp_path / "r.jsonl") as session:
            for text in (rule, f"{rule} " + "paste " * 500, "read 2"):
                await session.prompt(text)
    summary = agent.requests[-1].messages[0].text
    assert re.findall(r"(?m)^\[user\] (Rule \d+: use cents.)$", summary)[:28] == rules[:28]
    assert len(summary) < 8000 * 4 / 5
    assert "src/part_50/main.py" in summary


async def test_an_answered_request_is_no_longer_shown_as_the_work_in_hand():
    agent = Agent()
    async with agent.open(agentloop.Model("m", 8000)) as session:
        session.follow_up("read 13")
        await session.prompt("read 12")
    earlier, _, in_hand = agent.requests[-1].messages[0].text.partition("still working on")
    assert ("read 12" in earlier, "read 12" in in_hand, "read 13" in in_hand) == (True, False, True)


async def test_a_summary_request_is_the_conversation_with_one_more_message():
    agent = Agent()
    async with agent.open(agentloop.Model("m", 32_000), system="Be brief.") as session:
        await session.prompt("read 25")
    at = [request.purpose for request in agent.requests].index("summary")
    before, summary = agent.requests[at - 1 : at + 1]
    assert (summary.system, summary.tools) == (before.system, before.tools)
    assert summary.messages[: len(before.messages)] == list(before.messages)


async def test_recall_gives_a_whole_entry_by_its_id_page_by_page():
    agent = Agent(words=20_000)
    async with agent.open(agentloop.Model("m", 16_000)) as session:
        await session.prompt("read 1")
        [entry_id] = re.findall(r'recall\("(\w+)"\)', agent.seen)
        pages = [(await session.prompt(f"recall {entry_id} @{page}")).text for page in (1, 17)]
    assert ("src/part_1" in pages[0], "page=2" in pages[0], max(map(len, pages)) < 6200) == (True, True, True)
    assert pages[1].endswith("The code of 1 is 7.")


async def test_recall_finds_scattered_words_and_leaves_out_what_was_never_said():
    agent = Agent()
    async with agent.open(agentloop.Model("m", 8000)) as session:
        fork = (await session.prompt("Hello.")) and session.record.leaf_id
        await session.prompt("The walrus is on the left.")
        await session.branch(fork)
        assert (await session.prompt("walrus " * 50_000)).outcome == "failed"
        await session.prompt("read 20")
        assert "src/part_2/" in (await session.prompt("recall 14. part_2/")).text
        assert (await session.prompt("recall walrus")).text.startswith("Nothing")
        await session.prompt("read 20")
        assert "result of recall" not in (await session.prompt("recall part_2/")).text


async def test_a_users_own_recall_wins_and_a_plain_chat_gets_none():
    async def recall(query: str, page: int):
        """Mine."""

    for tools, offered in (([read, recall], ["", "Mine."]), ([], [])):
        agent = Agent()
        async with agent.open(agentloop.Model("m", 4000), tools) as session:
            for _ in range(9):
                await session.prompt("word " * 800)
        assert "Notes." in agent.seen
        assert [tool.description for tool in agent.requests[-1].tools] == offered
