"""One HTML page that explains a run or a record. It has no script, and loads nothing."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import takewhile
from operator import countOf
from typing import TYPE_CHECKING, Any

import jinja2

from actors.domain import events
from actors.domain.conversation.entries import MessageEntry, Record
from actors.domain.conversation.messages import Usage
from agentloop.views import outline, wording
from agentloop.views.chart import chart
from agentloop.views.descriptions import reply_of, usage_of
from agentloop.views.incidents import Incident, incidents, repeats
from agentloop.views.outcomes import ending_of_record, endings_of_run
from agentloop.views.outline import Row
from agentloop.views.runs import moments
from agentloop.views.sequence import ACTORS, HopLog
from agentloop.views.sight import sight
from agentloop.views.terminal import inert, one_line

if TYPE_CHECKING:
    from agentloop.testing.report import Report

# A text within these bounds is shown at once. A longer one shows this much, until it is opened.
PREVIEW_CHARACTERS, PREVIEW_LINES = 320, 4
# A browser lays out only the slices that are in view, so a text of megabytes opens at once.
SLICE_CHARACTERS = 20_000


def preview(text: str) -> str:
    return "\n".join(text[:PREVIEW_CHARACTERS].split("\n")[:PREVIEW_LINES])


def slices(text: str) -> Iterator[str]:
    """Each ends at a line break where it can, so that the slices read as one text."""
    start = 0
    while (end := start + SLICE_CHARACTERS) < len(text):
        end = text.rfind("\n", start + SLICE_CHARACTERS // 2, end) + 1 or end
        yield text[start:end]
        start = end
    yield text[start:]


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        # Every string is made inert here, so that no part of a template can forget to.
        finalize=lambda value: inert(value) if type(value) is str and not value.isprintable() else value,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    helpers = (preview, slices, one_line, usage_of, wording.usage_line, wording.count)
    environment.filters.update({helper.__name__: helper for helper in helpers}, number="{:,}".format)
    return environment.get_template("page.html")


def _figures(rows: Sequence[Row], compactions: int, usage: Usage) -> dict[str, str]:
    replies = [reply for row in rows if (reply := reply_of(row.entry))]
    return {
        "Requests": f"{len(replies):,}",
        "Failed": f"{sum(reply.stop_reason == 'error' for reply in replies):,}",
        "Compactions": f"{compactions:,}",
        "Tokens in": f"{usage.prompt_tokens:,}",
        "From the cache": wording.cached_share(usage),
        "Tokens out": f"{usage.output:,}",
    }


def _render(title: str, record: Record, rows: Sequence[Row], found: Sequence[Incident], **values: Any) -> str:
    return _template().render(
        title=one_line(title, 300),
        chart=chart(rows, found),
        incidents=list(repeats(found)),
        rows=rows,
        # Positions, because an id may hold anything.
        anchors={row.entry.id: f"e{position}" for position, row in enumerate(rows, 1)},
        context=sight(record, rows),
        actors=ACTORS,
        **{"checks": (), "stretches": (), "torn_lines": ()} | values,
    )


def record_page(title: str, record: Record, torn_lines: Sequence[int] = ()) -> str:
    rows, ending = list(outline.rows(record)), ending_of_record(record)
    found = list(incidents(rows))
    return _render(
        title,
        record,
        rows,
        found,
        subtitle=f"A record of {wording.count(len(record), 'entry', 'entries')}",
        endings=[ending] if ending else [],
        figures=_figures(
            rows, sum(each.kind in ("compaction", "trim") for each in found), outline.total_usage(record)
        ),
        torn_lines=torn_lines,
    )


def _subtitle(report: "Report", earlier: int) -> str:
    lasting = f" of {wording.duration(report.elapsed)}" if report.elapsed else ""
    continuing = f", after {wording.count(earlier, 'request')} in its record" if earlier else ""
    tally = ", ".join(f"{number:,} {outcome}" for outcome, number in Counter(report.outcomes).items())
    return f"A simulated run{lasting}{continuing}" + (tally and f". Outcomes: {tally}")


def run_page(title: str, report: "Report", hops: HopLog) -> str:
    record = Record({entry.id: entry for entry in report.record.entries}, report.record.leaf_id)
    rows, told = list(outline.rows(record)), list(moments(report))
    # The run may have continued a record. Its figures are its own.
    first_id = next((moment.entry_id for moment in told if moment.entry_id), None)
    old = list(takewhile(lambda row: row.entry.id != first_id, rows))
    last_id = next((row.entry.id for row in reversed(old) if isinstance(row.entry, MessageEntry)), None)
    told = [moment if moment.entry_id else moment._replace(entry_id=last_id) for moment in told]
    found, earlier = list(incidents(rows, told)), sum(row.request is not None for row in old)
    ends = (what.result.outcome for _, what, _ in told if isinstance(what, events.CompactionEnd))
    figures = _figures(rows[len(old) :], countOf(ends, "compacted"), report.usage)
    if report.cost is not None:
        figures["Cost"] = wording.price(report.cost)
    return _render(
        title,
        record,
        rows,
        found,
        subtitle=_subtitle(report, earlier),
        endings=endings_of_run(told),
        figures=figures,
        checks=report.checks,
        stretches=list(hops.stretches(earlier)),
    )
