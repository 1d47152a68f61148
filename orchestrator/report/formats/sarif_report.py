"""SARIF 2.1.0, as GitHub code scanning takes it: a result for each finding that is or may be open."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import msgspec

from nyx_orch.orchestrator.report import text, wording
from nyx_orch.orchestrator.report.document import Entry, Invocation, Report, Stored
from nyx_orch.orchestrator.report.formats.json_report import readable
from nyx_orch.orchestrator.report.formats.markdown_report import fenced
from nyx_orch.orchestrator.report.printable import clipped, one_line, visible
from nyx_orch.orchestrator.results import Verdict

# GitHub refuses a file with more results or over 10 MB gzipped, and shows no more tags than this.
MOST_RESULTS = 25_000
_MOST_TAGS = 10
_MOST_NOTIFICATIONS = 1_000
# Characters of evidence in the whole file, and in one rule.
_EVIDENCE_ROOM = 2_000_000
_MOST_EVIDENCE = 4_000

# severity: SARIF's level, and a score in the band that GitHub gives that name.
_RATINGS = {
    "critical": ("error", "9.5"),
    "high": ("error", "8.0"),
    "medium": ("warning", "5.5"),
    "low": ("note", "2.0"),
    "info": ("note", "0.0"),
}

Json = dict[str, Any]


def render(report: Report) -> Iterator[bytes]:
    # Code scanning closes the alerts that an upload lacks, so an undecided spec needs a result too.
    listed = [each for each in report.stored if _is_confirmed(each.brief)]
    listed += [each for each in report.stored if each.brief.standing == "undecided"]
    left_out = max(0, len(listed) - MOST_RESULTS)
    if left_out:
        listed.sort(key=lambda each: (_is_confirmed(each.brief), _rating(each.brief)[1]), reverse=True)
        del listed[MOST_RESULTS:]
    room = min(_MOST_EVIDENCE, _EVIDENCE_ROOM // max(1, len(listed)))
    # The combinations of a matrix share a rule.
    by_rule: dict[str, Stored] = {}
    for each in listed:
        by_rule.setdefault(_rule_id(each.brief), each)
    places = {rule: place for place, rule in enumerate(by_rule)}
    driver = {
        "name": "nyx-orch",
        "version": report.invocation.tool_version,
        "rules": [_rule(each.load(), room) for each in by_rule.values()],
    }
    run = {
        "tool": {"driver": driver},
        **_category(report.invocation),
        # A spec that passes raises no alert, so its proofs stand here.
        "properties": {"proofs": {entry.label: entry.proofs for entry in report.briefs() if entry.proofs}},
        "invocations": [_invocation(report, left_out)],
        "results": [_result(each.brief, places[_rule_id(each.brief)]) for each in listed],
    }
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    yield readable(msgspec.json.encode(log)) + b"\n"


def _is_confirmed(entry: Entry) -> bool:
    return entry.verdict == Verdict.CONFIRMED


def _category(run: Invocation) -> Json:
    """An upload closes alerts of its own category only. That of a whole run is the uploader's to choose."""
    parts = []
    if run.selection:
        words = "-".join(re.findall(r"\w+", run.selection, re.ASCII))[:100]
        parts.append(f"{words}-{hashlib.sha256(run.selection.encode()).hexdigest()[:8]}")
    if run.shard:
        parts.append(f"shard-{run.shard.index}-of-{run.shard.count}")
    return {"automationDetails": {"id": f"nyx-orch/{'/'.join(parts)}/"}} if parts else {}


def _invocation(report: Report, left_out: int) -> Json:
    """Code scanning takes nothing from a run that is not successful. That is right if results are missing."""
    gaps = [f"The run is not complete: {report.invocation.stopped}"] if report.invocation.stopped else []
    gaps += [f"{left_out} results of lesser severity did not fit."] if left_out else []
    notifications: list[Json] = [{"level": "error", "message": _message(gap)} for gap in gaps]
    notifications += [
        {
            "level": "error" if entry.standing == "unfinished" else "warning",
            "message": _message(f"{entry.label} is {wording.judgement(entry)}: {entry.message}"),
            "locations": [_location(entry)],
        }
        for entry in report.briefs()
        if entry.standing in ("undecided", "unfinished")
    ]
    return {
        "executionSuccessful": all(each["level"] != "error" for each in notifications),
        "exitCode": report.summary().exit_code,
        "startTimeUtc": report.invocation.started,
        "toolExecutionNotifications": notifications[:_MOST_NOTIFICATIONS],
    }


def _rule_id(entry: Entry) -> str:
    return one_line(entry.name, 255) or entry.id


def _rating(entry: Entry) -> tuple[str, str]:
    """A proved finding with no severity is not to be overlooked, so it rates as an error of medium."""
    return _RATINGS.get(entry.finding.severity or "", ("error", _RATINGS["medium"][1]))


def _rule(entry: Entry, room: int) -> Json:
    finding = entry.finding
    title = one_line(finding.title or entry.name, 255) or entry.id
    description = " ".join(entry.description.split()) or f"{title}, as replayed by the spec {entry.path}."
    account = text.plain(text.explanation(entry, text.Detail.BRIEF))
    account = clipped(visible("\n".join([account, "", *finding.references]).rstrip()), room)
    tags = ["security", *(f"external/cwe/cwe-{number:03}" for number in finding.cwe), *entry.tags]
    level, score = _rating(entry)
    rule = {
        "id": _rule_id(entry),
        "name": _rule_id(entry),
        "shortDescription": {"text": title},
        "fullDescription": {"text": one_line(description, 1000)},
        "help": {"text": account, "markdown": fenced(account)},
        "defaultConfiguration": {"level": level},
        "properties": {
            "tags": list(dict.fromkeys(one_line(tag, 100) for tag in tags if tag))[:_MOST_TAGS],
            "precision": "very-high",
            "security-severity": score,
        },
    }
    links = [link for link in finding.references if wording.is_web_link(link)]
    return rule | ({"helpUri": links[0]} if links else {})


def _result(entry: Entry, rule_index: int) -> Json:
    finding = entry.finding
    what = f"{finding.title} ({entry.label})" if finding.title else entry.label
    state = "is confirmed" if _is_confirmed(entry) else f"may be open: its spec is {wording.judgement(entry)}"
    about = {"spec": entry.path, "matrix": entry.matrix, "finding": finding}
    about |= {"verdict": entry.verdict, "expected": entry.expected}
    about |= {"stepFindings": entry.step_findings} if entry.step_findings else {}
    return {
        "ruleId": _rule_id(entry),
        "ruleIndex": rule_index,
        "level": _rating(entry)[0],
        "message": _message(f"{what} {state}. {entry.message}"),
        "locations": [_location(entry)],
        # Not `primaryLocationLineHash`: upload-sarif works that out, and warns of any other value.
        "partialFingerprints": {"nyxOrchSpec/v1": entry.id},
        "properties": about | ({"acceptedUntil": entry.accepted_until} if entry.accepted_until else {}),
    }


def _location(entry: Entry) -> Json:
    line = max(1, entry.location.line or 1)
    artifact = {"uri": quote(entry.location.path) or "."}
    return {
        "physicalLocation": {"artifactLocation": artifact, "region": {"startLine": line, "endLine": line}}
    }


def _message(value: str) -> Json:
    # In SARIF's plain text, [words](target) is a link.
    return {"text": one_line(value, 500).replace("](", "]\\(")}
