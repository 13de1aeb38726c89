"""Runs and records for the views to draw."""

import json
import shutil
from contextlib import contextmanager

from support import DONE, OVERFLOW, STATED, scenario, tokens

from agentloop.cli import main

HOSTILE = (
    "\x1b]0;owned\x07\x9b2J\u202e</bdi></svg></style></title></details><script>alert(1)</script>"
    '"><img src=x onerror="alert(1)">{{7*7}}'
)
LONG_ERROR = (
    "400 the request was refused\n" + "".join(f"  cause {n}: out of range\n" for n in range(40)) + "THE END"
)


def hostile_run():
    replies = [
        {"thinking": HOSTILE, "tool_calls": [{"name": HOSTILE, "arguments": {HOSTILE: HOSTILE}}]},
        {"error": f"529 {HOSTILE}"},
        {"text": HOSTILE},
        OVERFLOW,
        DONE,
    ]
    steps = [{"prompt": [HOSTILE, tokens(300)]}, {"prompt": HOSTILE}]
    provider = {"name": HOSTILE, "summaries": [{"text": HOSTILE, "times": 9}]}
    return scenario(replies, steps, provider, description=HOSTILE)


def long_run(prompts=30):
    """Ten requests a prompt, one of them repeated, against a window that was declared too large."""
    call = {"tool_calls": [{"name": "read", "arguments": {"path": "app.log"}}]}
    turn = [{**call, "times": 4}, {"error": "529 overloaded"}, {**call, "times": 4}, {"text": "Nothing new."}]
    return scenario(
        turn * prompts,
        [{"prompt": "Read the log again.", "times": prompts}],
        {"limit": 20_000, "overflow_error": STATED},
        compaction={"save_early": False},
        description="A long day of reading logs.",
        model={"context_window": 100_000},
        tools={"read": {"result": {"repeat": "GET /health 200\n", "times": 120}}},
    )


def clipping_run():
    replies = [{"tool_calls": [{"name": "read"}]}, DONE]
    tools = {"read": {"result": ["START\n", tokens(9000), " MIDDLE ", tokens(9000), "\nEND"]}}
    return scenario(replies, provider={"limit": 4000, "overflow_error": STATED}, tools=tools)


def saving_run():
    replies = [{"tool_calls": [{"name": "read"}], "times": 30}, DONE]
    return scenario(replies, provider={"cache": {}}, tools={"read": {"result": ["START\n", tokens(2000)]}})


def blocks(*content):
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]


def call(name, call_id="c1", **arguments):
    return {"type": "toolCall", "id": call_id, "name": name, "arguments": arguments}


def user(*content):
    return {"type": "message", "message": {"role": "user", "content": blocks(*content)}}


def reply(*content, stop="stop", model="acme-1", size=100, cached=0, window=None, **fields):
    usage = {"input": size - cached, "cacheRead": cached, "output": 10}
    fields |= {"provider": "acme", "model": model, "stopReason": stop, "usage": usage}
    message = {"role": "assistant", "content": blocks(*content), **fields}
    return {"type": "message", "message": message, "contextWindow": window}


def result(text, call_id="c1", name="read"):
    message = {"role": "toolResult", "toolCallId": call_id, "toolName": name, "content": blocks(text)}
    return {"type": "message", "message": message}


def edit(target, text=None):
    return {"type": "context_edit", "targetId": target, "replacement": text and {"content": blocks(text)}}


def custom(kind, **data):
    return {"type": "custom", "customType": kind, "data": data}


def write_record(folder, entries, tail="", name="r.jsonl"):
    """Ids count from 1, and an entry follows the one before it, unless it says otherwise."""
    lines, parent = [{"type": "session", "version": 3, "id": "s"}], None
    for number, entry in enumerate(entries, 1):
        lines.append({"id": str(number), "parentId": parent, **entry})
        parent = lines[-1]["id"]
    (path := folder / name).write_text("".join(f"{json.dumps(line)}\n" for line in lines) + tail)
    return path


def eventful_record(folder):
    """A compaction, a clip, a branch, a fallback and a torn last line."""
    log = "".join(f"12:00:{n:02} GET /orders 500\n" for n in range(60))
    thinking = {"type": "thinking", "thinking": "The log will say.\nStart there."}
    entries = [
        user("Why do orders fail?"),
        reply("The database is down.", size=900, window=8000),
        user("Look at the log."),
        reply(
            thinking,
            call("read", path="app.log", lines=60),
            stop="toolUse",
            size=2600,
            cached=900,
            window=8000,
        ),
        result(log),
        {**user("An idea that was dropped."), "parentId": "5"},
        reply("So was its answer."),
        {
            **edit("5", "12:00:00 GET /orders 500\n[the middle is cut]\n12:00:59 GET /orders 500"),
            "parentId": "5",
        },
        {
            "type": "compaction",
            "summary": "Orders fail.",
            "firstKeptEntryId": "3",
            "tokensBefore": 7000,
            "tokensAfter": 1500,
        },
        reply(stop="error", errorMessage="401 invalid api key", size=1500, window=8000),
        edit("10"),
        custom("agentloop.fallback", provider="acme", model="spare-2", error="401 invalid api key"),
        reply("Every order fails.", model="spare-2", size=1600, cached=1200, window=8000),
    ]
    return write_record(folder, entries, tail='{"type":"message","id":"1')


def page_of(folder, command, source, *options, status=0):
    page = folder / "page.html"
    assert main([command, str(source), "--html", str(page), *map(str, options)]) == status
    return page


def long_record(folder, entries):
    turn = [
        user("Read the log."),
        reply(call("read", path="app.log"), stop="toolUse"),
        result("GET /health 200\n" * 50),
    ]
    turns = [*turn, reply("Nothing new.")] * 12 + [
        reply(stop="error", errorMessage="529 overloaded"),
        reply("Done."),
    ]
    return write_record(folder, turns * (entries // len(turns)))


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "there is no chromium on PATH"
    quiet = ("background-networking", "component-update", "sync", "quic", "gpu")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--no-first-run", *(f"--disable-{each}" for each in quiet)]
        )
