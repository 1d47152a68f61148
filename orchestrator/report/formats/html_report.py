"""One self-contained page. Its content policy lets only its own style and script run, and nothing load."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files

from nyx_orch.orchestrator.report import wording
from nyx_orch.orchestrator.report.document import Entry, Report
from nyx_orch.orchestrator.report.formats.html_evidence import escaped, evidence
from nyx_orch.orchestrator.report.printable import printable_html
from nyx_orch.orchestrator.results import Verdict

# In the order of the page.
_STANDINGS = {
    "failed": "Unexpected",
    "undecided": "Undecided",
    "unfinished": "Unfinished",
    "passed": "As expected",
}
_MOST_OPEN = 5


def render(report: Report) -> Iterator[bytes]:
    style, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
    policy = f"default-src 'none'; base-uri 'none'; style-src {_hash(style)}; script-src {_hash(script)}"
    yield (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>nyx-orch: {wording.headline(report)}</title>\n<style>{style}</style></head><body>\n"
        f"{printable_html(_header(report))}\n{_filters(report)}\n<main>\n"
    ).encode()
    ordered = [each for standing in _STANDINGS for each in report.stored if each.brief.standing == standing]
    for place, each in enumerate(ordered):
        wanted = each.brief.standing in ("failed", "undecided") or len(ordered) == 1
        yield printable_html(_result(each.load(), opened=wanted and place < _MOST_OPEN)).encode()
    yield (
        f'<p id="nothing" hidden>No result matches.</p></main>\n<script>{script}</script></body></html>\n'
    ).encode()


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _header(report: Report) -> str:
    run, summary = report.invocation, report.summary()
    facts = [run.started.replace("T", " ").replace("Z", " UTC"), wording.seconds(run.duration)]
    facts += sorted({entry.backend.name for entry in report.briefs()} - {""})
    facts += [f"shard {run.shard.index}/{run.shard.count}"] if run.shard else []
    bar, start = "", 0
    for standing in _STANDINGS:
        count = getattr(summary, standing)
        bar += f'<rect class="{standing}" x="{start}" width="{count}" height="1"/>'
        start += count
    notices = [f"The run is not complete: {run.stopped}."] if run.stopped else []
    return (
        f'<header><p class="brand"><b>nyx-orch</b> {escaped(run.tool_version)}'
        f"<span>{escaped(' · '.join(facts))}</span></p><h1>{wording.headline(report)}</h1>"
        f'<svg viewBox="0 0 {start or 1} 1" preserveAspectRatio="none" aria-hidden="true">{bar}</svg>'
        + "".join(f'<p class="notice">{escaped(notice)}</p>' for notice in [*notices, *run.warnings])
        + "</header>"
    )


def _filters(report: Report) -> str:
    """Hidden until the script runs: the page reads well without it."""
    summary = report.summary()
    buttons = [("", "All", summary.total)]
    buttons += [(key, name, count) for key, name in _STANDINGS.items() if (count := getattr(summary, key))]
    verdicts = "".join(f"<option>{verdict}</option>" for verdict in Verdict if summary.verdicts[verdict])
    return (
        '<nav hidden><div role="group" aria-label="Filter by outcome">'
        + "".join(
            f'<button data-standing="{key}" aria-pressed="{"false" if key else "true"}">'
            f"{name} <b>{count}</b></button>"
            for key, name, count in buttons
        )
        + f'</div><select id="verdict" aria-label="Verdict"><option value="">Any verdict</option>{verdicts}'
        '</select><input id="search" type="search" aria-label="Search" '
        'placeholder="Search names, findings, tags"><button id="expand">Expand all</button></nav>'
    )


def _result(entry: Entry, *, opened: bool) -> str:
    finding, verdict = entry.finding, wording.verdict_of(entry)
    words = [entry.label, entry.path, finding.title or "", *wording.finding_facts(entry), *entry.tags]
    chips = "".join(f'<span class="chip">{escaped(fact)}</span>' for fact in (finding.id,) if fact)
    chips += "".join(f'<span class="chip">CWE-{number}</span>' for number in finding.cwe[:3])
    if severity := escaped(finding.severity or ""):
        chips += f'<span class="chip" data-severity="{severity}">{severity}</span>'
    chips += "".join(f'<span class="chip">proof: {escaped(proof)}</span>' for proof in entry.proofs)
    why = wording.surprise(entry) or ("known, and still open" if entry.verdict == Verdict.CONFIRMED else "")
    advice = f'<div class="advice"><h3>What to do</h3><pre>{escaped(entry.advice)}</pre></div>'
    return (
        f'<details class="result {entry.standing}" id="r-{escaped(entry.id)}" data-verdict="{verdict}"'
        f' data-words="{escaped(" ".join(words).lower())}"{" open" if opened else ""}>'
        f'<summary><span class="verdict">{verdict.replace("_", " ")}</span>'
        f'<span class="name"><b>{escaped(entry.label)}</b> <span>{escaped(finding.title or "")}</span></span>'
        f'<span class="why">{escaped(why.replace("_", " "))}</span>{chips}</summary>'
        f'<div class="body"><p class="message">{escaped(entry.message)}</p>'
        + (f'<p class="about">{escaped(entry.description.strip())}</p>' if entry.description else "")
        + f"{advice if entry.advice else ''}{evidence(entry)}{_facts(entry)}</div></details>\n"
    )


def _facts(entry: Entry) -> str:
    finding, backend = entry.finding, entry.backend
    facts = {
        "Spec": f"{entry.path}:{entry.line}",
        "Expected": entry.expected.value + (f" until {entry.accepted_until}" if entry.accepted_until else ""),
        "Location": finding.location,
        "Proof": wording.proof_of(entry),
        "Tested": "; ".join(wording.revision_facts(entry)),
        "Sandbox": backend.name and f"{backend.name}: {backend.isolation}",
        "Replay": {True: "stable", False: "not stable", None: ""}[entry.replay_stable],
        "Tags": ", ".join(entry.tags),
        "Provenance": finding.provenance,
        "Took": wording.seconds(entry.duration) if entry.duration else "",
    }
    rows = "".join(f"<dt>{name}</dt><dd>{escaped(fact)}</dd>" for name, fact in facts.items() if fact)
    if finding.references:
        rows += f"<dt>References</dt><dd>{'<br>'.join(map(_reference, finding.references))}</dd>"
    return f'<dl class="facts">{rows}</dl>'


def _reference(reference: str) -> str:
    shown = escaped(reference)
    return f'<a href="{shown}" rel="noreferrer">{shown}</a>' if wording.is_web_link(reference) else shown
