"""Results as lines of text: for the terminal, and as the plain account inside other formats."""

import sys
from collections.abc import Iterable, Iterator
from enum import IntEnum

from nyx_orch.orchestrator.report import wording
from nyx_orch.orchestrator.report.document import Entry, Header, Report, Step
from nyx_orch.orchestrator.report.excerpts import segments, window
from nyx_orch.orchestrator.report.printable import Line, clipped, one_line, visible
from nyx_orch.orchestrator.report.wording import Exhibit, Pass

_TAGS = {
    "passed": ("ok", "green"),
    "failed": ("FAIL", "red"),
    "undecided": ("ERROR", "yellow"),
    "unfinished": ("--", "yellow"),
}
_TONES = {"fired": "red", "trouble": "yellow", "quiet": "green"}
_MOST_PASSES = 12


class Detail(IntEnum):
    # The steps that decided the verdict.
    BRIEF = 0
    # Every step of every pass.
    STEPS = 1
    # With headers, and nothing shortened.
    FULL = 2


# The most lines and characters of one output.
_ROOM = {Detail.BRIEF: (8, 800), Detail.STEPS: (30, 4000), Detail.FULL: (sys.maxsize, sys.maxsize)}


def label_width(entries: Iterable[Entry]) -> int:
    return min(48, max((len(entry.label) for entry in entries), default=0))


def result_line(entry: Entry, labels: int, width: int | None = None) -> Line:
    tag, colour = _TAGS[entry.standing]
    line = [
        (f"{tag:<6}", colour),
        (f"{wording.verdict_of(entry):<14}", colour),
        (f"{one_line(entry.label):<{labels}}", "bold"),
    ]
    proof = f"[{wording.proof_of(entry)}] " if entry.proofs else ""
    note = one_line(wording.surprise(entry) or proof + entry.message.partition("\n")[0], 200)
    room = width - sum(len(text) for text, _ in line) - 2 if width else len(note)
    if entry.standing == "passed":
        return [*line, ("  " + clipped(note, room), "dim")] if room >= min(20, len(note)) else line
    return [*line, ("  " + note, "")]


def summary_lines(report: Report) -> Iterator[Line]:
    summary, run = report.summary(), report.invocation
    colour = {0: "green", 1: "red"}.get(summary.exit_code, "yellow")
    backends = sorted({entry.backend.name for entry in report.briefs()} - {""})
    facts = [wording.seconds(run.duration) + (f" on {' and '.join(backends)}" if backends else "")]
    facts += [f"shard {run.shard.index}/{run.shard.count}"] if run.shard else []
    if run.stopped:
        yield [(f"The run is not complete: {one_line(run.stopped)}.", "yellow")]
    yield [(wording.headline(report), colour), (f" ({one_line(', '.join(facts))})", "dim")]


def plain(lines: Iterable[Line]) -> str:
    return "\n".join("".join(text for text, _ in line) for line in lines)


def explanation(entry: Entry, detail: Detail, with_passes: bool = True) -> Iterator[Line]:
    """What happened, the evidence, and what to do next."""
    yield [
        (one_line(entry.label), "bold"),
        (f": {one_line(wording.judgement(entry))}", _TAGS[entry.standing][1]),
        (f"  {one_line(entry.path)}:{entry.line}", "dim"),
    ]
    yield from _paragraph(entry.message, "  ", detail)
    for fact in _facts(entry, detail):
        yield [("  " + one_line(fact), "dim")]
    yield from _evidence(entry, detail) if with_passes else ()
    if entry.undone.text:
        yield [("  what was undone", "bold")]
        # Without the passes, the patch is all the evidence that is shown.
        room = max(detail, Detail.STEPS) if with_passes else Detail.FULL
        yield from _exhibit(Exhibit("patch", entry.undone), room, from_start=True)
    if entry.advice:
        yield []
        yield [("  What to do", "bold")]
        yield from _paragraph(entry.advice, "    ", detail)


def _evidence(entry: Entry, detail: Detail) -> Iterator[Line]:
    passes = wording.passes(entry)
    shown = wording.most_telling(passes, _MOST_PASSES) if detail == Detail.BRIEF else passes
    if shown:
        yield []
    for each in shown:
        yield from _pass(each, entry, detail)
    if len(shown) < len(passes):
        yield [(f"  and {len(passes) - len(shown)} more", "dim")]


def _facts(entry: Entry, detail: Detail) -> Iterator[str]:
    if facts := ([entry.finding.title] if entry.finding.title else []) + wording.finding_facts(entry):
        yield "finding: " + ", ".join(facts)
    if entry.proofs:
        yield "proof: " + wording.proof_of(entry)
    if entry.revisions:
        yield "tested: " + "; ".join(wording.revision_facts(entry))
    if detail > Detail.BRIEF and entry.backend.name:
        yield f"sandbox: {entry.backend.name} ({entry.backend.isolation})"


def _pass(each: Pass, entry: Entry, detail: Detail) -> Iterator[Line]:
    run = each.run
    yield [(f"  {one_line(each.title)}: ", "bold"), (one_line(each.outcome), _TONES[each.tone])]
    for said in [found.says for found in run.evidence] + [*run.looked_at] + wording.troubles(run):
        if said not in entry.message or detail > Detail.BRIEF:
            yield from _paragraph(said, "    ", detail)
    if detail == Detail.BRIEF and each.tone == "quiet" and (run.role == "control" or run.repeat):
        return
    for step in run.steps:
        if detail > Detail.BRIEF or step.payload is not None or step is run.steps[-1]:
            yield from _step(step, entry, detail)
        if detail > Detail.BRIEF or step is run.steps[-1]:
            for exhibit in wording.step_exhibits(run, step):
                yield from _exhibit(exhibit, detail)
    for line in run.callbacks[: _ROOM[detail][0]]:
        yield _field("callback", line, detail)
    for exhibit in wording.effect_exhibits(run):
        if detail > Detail.BRIEF or exhibit.marks or each.tone == "trouble":
            yield from _exhibit(exhibit, detail)
    if detail > Detail.BRIEF and run.versions:
        yield _field("ran", ", ".join(f"{name} {version}" for name, version in run.versions.items()), detail)


def _step(step: Step, entry: Entry, detail: Detail) -> Iterator[Line]:
    if entry.kind == "Chain":
        yield _field("step", step.id, detail)
    if step.payload is not None:
        yield _field("payload", step.payload.text, detail)
    if request := step.request:
        yield _field("request", f"{request.method} {request.target} to {request.service}", detail)
        yield from _headers(request.headers, detail)
        if request.body.text and detail > Detail.BRIEF:
            yield from _exhibit(Exhibit("sent", request.body), detail)
    yield _field("ended", step.ending, detail)
    yield from _headers(step.http_headers, detail)


def _headers(headers: Iterable[Header], detail: Detail) -> Iterator[Line]:
    if detail == Detail.FULL:
        yield from (_field("", f"{header.name}: {header.value}", detail) for header in headers)


def _field(name: str, value: str, detail: Detail) -> Line:
    return [(f"    {name:<9}", "dim"), (one_line(value, _ROOM[detail][1] // 4), "")]


def _paragraph(text: str, indent: str, detail: Detail) -> Iterator[Line]:
    for line in visible(clipped(text, max(4000, _ROOM[detail][1]))).rstrip("\n").split("\n"):
        yield [(indent + line, "")]


def _exhibit(exhibit: Exhibit, detail: Detail, from_start: bool = False) -> Iterator[Line]:
    text = exhibit.content.text
    lines, characters = _ROOM[detail]
    start, end = window(text, exhibit.marks, lines=lines, characters=characters, from_start=from_start)
    rows: list[Line] = [[("...", "dim")] if start else []]
    for piece, marked in segments(text, exhibit.marks, (start, end)):
        first, *others = visible(piece.replace("\r\n", "\n")).split("\n")
        style = "mark" if marked else ""
        rows[-1].append((first, style))
        rows += [[(other, style)] for other in others]
    if len(rows) > 1 and not any(part for part, _ in rows[-1]):
        rows.pop()
    if end < len(text):
        rows[-1].append(("...", "dim"))
    if missing := wording.what_is_missing(exhibit.content):
        rows[-1].append((f" [{one_line(missing)}]", "dim"))
    title = one_line(exhibit.title)
    if len(title) > 8:
        yield [(f"    {title}", "dim")]
        title = ""
    for row in rows:
        yield [(f"    {title:<9}| ", "dim"), *row]
        title = ""
