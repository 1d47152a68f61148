"""SARIF 2.1.0, as GitHub code scanning takes it: a rule and a result for each confirmed finding."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

import msgspec

from nyx_orch.orchestrator.report import text, wording
from nyx_orch.orchestrator.report.document import Entry, Report, Stored
from nyx_orch.orchestrator.report.json_report import readable
from nyx_orch.orchestrator.report.markdown_report import fenced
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
    confirmed = [each for each in report.stored if each.brief.verdict == Verdict.CONFIRMED]
    left_out = max(0, len(confirmed) - MOST_RESULTS)
    if left_out:
        confirmed.sort(key=lambda each: _rating(each.brief)[1], reverse=True)
        del confirmed[MOST_RESULTS:]
    room = min(_MOST_EVIDENCE, _EVIDENCE_ROOM // max(1, len(confirmed)))
    # The combinations of a matrix share a rule.
    by_rule: dict[str, Stored] = {}
    for each in confirmed:
        by_rule.setdefault(_rule_id(each.brief), each)
    places = {rule: place for place, rule in enumerate(by_rule)}
    driver = {
        "name": "nyx-orch",
        "version": report.invocation.tool_version,
        "rules": [_rule(each.load(), room) for each in by_rule.values()],
    }
    run = {
        "tool": {"driver": driver},
        "invocations": [_invocation(report, left_out)],
        "results": [_result(each.brief, places[_rule_id(each.brief)]) for each in confirmed],
    }
    log = {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}
    yield readable(msgspec.json.encode(log)) + b"\n"


def _invocation(report: Report, left_out: int) -> Json:
    """An alert that is absent from a successful run gets closed as fixed, which an undecided spec is not."""
    gaps = [f"The run is not complete: {report.invocation.stopped}"] if report.invocation.stopped else []
    gaps += [f"{left_out} confirmed findings of lesser severity did not fit."] if left_out else []
    notifications: list[Json] = [{"level": "error", "message": _message(gap)} for gap in gaps]
    notifications += [
        {
            "level": "error",
            "message": _message(f"{entry.label} is {wording.judgement(entry)}: {entry.message}"),
            "locations": [_location(entry)],
        }
        for entry in report.briefs()
        if entry.standing in ("undecided", "unfinished")
    ]
    return {
        "executionSuccessful": not notifications,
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
    about = {"spec": entry.path, "matrix": entry.matrix, "expected": entry.expected, "finding": finding}
    return {
        "ruleId": _rule_id(entry),
        "ruleIndex": rule_index,
        "level": _rating(entry)[0],
        "message": _message(f"{what} is confirmed. {entry.message}"),
        "locations": [_location(entry)],
        # The one key that GitHub reads. It follows the spec, so that moving code does not reopen an alert.
        "partialFingerprints": {"primaryLocationLineHash": f"{entry.id}:1"},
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
