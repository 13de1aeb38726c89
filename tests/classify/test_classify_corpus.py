"""The stored errors get their labelled verdicts, and the rules hold no phrase that none of them needs."""

import json
from pathlib import Path

import pytest
from phrase_deletion import build

from actors.domain.classify.reading import read
from actors.domain.classify.rules import RULES
from actors.domain.conversation.cleaning import EMPTY_REPLY
from agentloop import classify
from agentloop.testing.scripted import DROPPED
from agentloop.wire import endings

LINES = (Path(__file__).parents[1] / "data" / "errors.jsonl").read_text(encoding="utf-8").splitlines()
CORPUS = [json.loads(line) for line in LINES]
FIELDS = ("kind", "fault", "rule", "limit", "requested", "retry_after", "in_bytes", "doubtful")


def is_right(judge, row):
    verdict = judge(row["text"], row.get("status"))
    stated = {field: value for field in FIELDS if (value := getattr(verdict, field))}
    return stated == pytest.approx({field: row[field] for field in FIELDS if field in row})


def test_each_error_gets_its_verdict():
    assert [row["text"] for row in CORPUS if not is_right(classify, row)] == []


def test_each_error_has_a_source_and_each_rule_an_error():
    assert all(row["source"] for row in CORPUS)
    assert {row["rule"] for row in CORPUS} == {rule.name for rule in RULES}


def test_each_phrase_is_needed_by_some_error():
    whole, phrases = build()
    assert all(is_right(whole, row) for row in CORPUS)
    words = [(read(row["text"], None).words, row) for row in CORPUS]

    def is_needed(phrase):
        judge, _ = build(without=[phrase])
        return not all(is_right(judge, row) for said, row in words if phrase[0].strip() in said)

    assert phrases
    assert [phrase for phrase in phrases if not is_needed(phrase)] == []


@pytest.mark.parametrize(
    ("text", "kind", "fault"),
    [
        (EMPTY_REPLY, "transient", None),
        (DROPPED, "transient", None),
        (endings.STREAM_CUT, "transient", None),
        (endings.CALL_MISSING, "transient", None),
        (endings.CALL_IN_TEXT, "transient", None),
        (endings.ENDLESS.format(64), "transient", None),
        (endings.MALFORMED.format("{too long a prompt"), "transient", None),
        (endings.BROKEN.format("error"), "transient", None),
        (endings.FILTERED.format("refusal"), "stop", "content"),
        (endings.FULL.format("length"), "overflow", None),
    ],
)
def test_the_errors_that_the_loop_itself_writes(text, kind, fault):
    verdict = classify(text)
    assert (verdict.kind, verdict.fault) == (kind, fault)
