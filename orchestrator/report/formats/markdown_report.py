"""Markdown for a pull request's comment or a job's summary.

Users' text only ever stands in code spans and fences, where it cannot link, mention or embed anything.
"""

import re
from collections.abc import Iterable, Iterator

from nyx_orch.orchestrator.report import text, wording
from nyx_orch.orchestrator.report.document import Entry, Report, Stored
from nyx_orch.orchestrator.report.printable import clipped, one_line, printable

# Bytes for each part. Together they stay under the 65,536 characters of a GitHub comment.
_ROOM = {"warnings": 3_000, "unexpected": 15_000, "evidence": 30_000, "expected": 12_000}
_MARKS = {"passed": "✅", "failed": "❌", "undecided": "⚠️", "unfinished": "⏹️"}
_ORDER = ("failed", "undecided", "unfinished")
_BACKTICKS = re.compile("`+")


def render(report: Report) -> Iterator[bytes]:
    yield printable("\n".join(_blocks(report))).encode()


def _blocks(report: Report) -> Iterator[str]:
    run = report.invocation
    mark = {0: _MARKS["passed"], 1: _MARKS["failed"]}.get(report.summary().exit_code, _MARKS["undecided"])
    shard = f" (shard {run.shard.index}/{run.shard.count})" if run.shard else ""
    yield f"## {mark} nyx-orch: {wording.headline(report)}{shard}\n"
    if run.stopped:
        yield f"**The run is not complete:** {_span(run.stopped)}\n"
    warnings = (f"> Warning: {_span(warning)}\n" for warning in run.warnings)
    yield from _fitted(warnings, len(run.warnings), "warnings")

    unexpected = [each for kind in _ORDER for each in report.stored if each.brief.standing == kind]
    yield from _table(unexpected, "unexpected")
    explained = [each for each in unexpected if each.brief.standing != "unfinished"]
    yield from _fitted(map(_evidence, explained), len(explained), "evidence")

    expected = [each for each in report.stored if each.brief.standing == "passed"]
    if expected:
        yield f"<details{'' if unexpected else ' open'}><summary>{len(expected)} as expected</summary>\n"
        yield from _table(expected, "expected")
        yield "</details>\n"


def _table(stored: list[Stored], part: str) -> Iterator[str]:
    if stored:
        yield "| | Spec | Verdict | Proof | Finding | What happened |\n|---|---|---|---|---|---|"
        yield from _fitted((_row(each.brief) for each in stored), len(stored), part)
        yield ""


def _fitted(blocks: Iterable[str], count: int, part: str) -> Iterator[str]:
    room = _ROOM[part]
    for shown, block in enumerate(blocks):
        room -= len(printable(block).encode()) + 1
        if room < 0:
            yield f"\n{count - shown} more did not fit. The HTML and JSON reports hold them all.\n"
            return
        yield block


def _row(entry: Entry) -> str:
    verdict = f"**{wording.verdict_of(entry)}**"
    if why := wording.surprise(entry):
        verdict += f" {_span(why)}"
    finding = " ".join(map(_span, wording.finding_facts(entry)[:6]))
    happened = _span(entry.message.partition("\n")[0])
    cells = (
        _MARKS[entry.standing],
        _span(entry.label),
        verdict,
        _span(wording.proof_of(entry)),
        finding,
        happened,
    )
    return f"| {' | '.join(cells)} |"


def _evidence(stored: Stored) -> str:
    account = clipped(text.plain(text.explanation(stored.load(), text.Detail.BRIEF)), 4000)
    return (
        f"<details><summary>\n\nEvidence for {_span(stored.brief.label)}\n\n</summary>\n\n"
        f"{fenced(account)}\n\n</details>\n"
    )


def fenced(value: str) -> str:
    fence = "`" * max(3, _longest_backticks(value) + 1)
    return f"{fence}text\n{value}\n{fence}"


def _span(value: str) -> str:
    # Parsers disagree on `\\|` within a table, so no pipe is left at all.
    value = one_line(value, 200).replace("|", "\\x7c")
    ticks = "`" * (_longest_backticks(value) + 1)
    padding = " " if "`" in value else ""
    return f"{ticks}{padding}{value}{padding}{ticks}" if value else ""


def _longest_backticks(value: str) -> int:
    return max(map(len, _BACKTICKS.findall(value)), default=0)
