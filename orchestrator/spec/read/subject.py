"""What reports say about a spec: its name, its finding and what it expects."""

import datetime
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.permissions import work_tree
from nyx_orch.orchestrator.results import AccessRule, Finding, Location, Subject, Verdict
from nyx_orch.orchestrator.spec.case import Target
from nyx_orch.orchestrator.spec.fields.field import Field

_PATH_AND_LINE = re.compile(r"(.*?)(?::([0-9]{1,9})(?:[:-][0-9]+)?)?", re.DOTALL)


def read_subject(spec: Field, target: Target, matrix: Mapping[str, Any], has_baseline: bool) -> Subject:
    document = spec.reading.document
    finding = spec.get("finding", read_finding, Finding())
    expected = spec.get("expect", lambda expect: Verdict(expect.value), None)
    if expected is Verdict.FIXED and not has_baseline:
        hint = "add a `baseline` in which the bug is present, or expect `not_confirmed`"
        spec["expect"].report("only a `baseline` can show that a bug is `fixed`", hint)
    is_chain = spec.value["kind"] == "Chain"
    return Subject(
        name=spec.get("name", Field.fixed_text, ""),
        kind=spec.value["kind"],
        path=document.source.name,
        line=document.line,
        matrix=dict(matrix),
        description=spec.get("description", _read_prose, ""),
        tags=spec.get("tags", lambda tags: tags.each(Field.fixed_text), ()),
        finding=finding,
        location=_locate(spec, finding, target.workspace),
        expected=expected or (Verdict.FIXED if has_baseline else Verdict.NOT_CONFIRMED),
        accepted_until=spec.get("accepted_until", lambda date: _read_last_day(date, expected), None),
        spec_sha256=_hash_of(spec),
        step_ids=tuple(step.id for step in target.steps) if is_chain else (),
        step_findings={step.id: step.finding for step in target.steps if step.finding},
    )


def with_rule(table: Subject, spec: Field, rule: Field, target: Target) -> Subject:
    """The subject of one rule of an access table. What the rule says beats what the spec does."""
    rule_id, roles = rule["id"].as_typed(), target.access_roles
    finding = rule.get("finding", read_finding, table.finding)
    expected = rule.get("expect", lambda expect: Verdict(expect.value), table.expected)
    last_day = table.accepted_until if expected is Verdict.CONFIRMED else None
    allow = tuple(role.name for role in roles if role.is_allowed)
    return replace(
        table,
        name=f"{table.name}/{rule_id}",
        access=AccessRule(table.name, rule_id, tuple(role.name for role in roles), allow),
        description=rule.get("description", _read_prose, table.description),
        finding=finding,
        location=_locate(spec, finding, target.workspace),
        expected=expected,
        accepted_until=rule.get("accepted_until", lambda date: _read_last_day(date, expected), last_day),
        # Each role has steps of its own.
        step_ids=(),
    )


def _hash_of(spec: Field) -> str:
    """Of its file, and of the Base and Steps files that it takes in."""
    own, shared = spec.reading.document.source.sha256, spec.reading.shared.values()
    return hashlib.sha256("".join([own, *shared]).encode()).hexdigest() if shared else own


def _read_prose(field: Field) -> str:
    """Prose often quotes a payload such as `{{7*7}}`, so it is rendered only if it uses a variable."""
    text = "" if field.value is None else field.as_typed()
    return field.text() if re.search(r"\{\{\W*(vars|matrix)\b", text) else text


def read_finding(field: Field) -> Finding:
    return Finding(
        id=field.get("id", _read_prose, None),
        title=field.get("title", _read_prose, None),
        severity=field.get("severity", Field.as_typed, None),
        cwe=field.get("cwe", lambda cwe: cwe.each(_read_cwe), ()),
        location=field.get("location", _read_prose, None),
        references=field.get("references", lambda links: links.each(_read_prose), ()),
        provenance=field.get("provenance", Field.as_typed, None),
    )


def _read_cwe(field: Field) -> int:
    return int(float(field.as_typed().upper().removeprefix("CWE-")))


def _read_last_day(field: Field, expected: Verdict | None) -> str:
    if expected is not Verdict.CONFIRMED:
        raise field.error(
            "this is the last day on which an open bug passes", "add `expect: confirmed`, or remove it"
        )
    try:
        return datetime.date.fromisoformat(field.value).isoformat()
    except ValueError as error:
        raise field.error(f"there is no such date: {error}", "write it as YYYY-MM-DD") from None


def _locate(spec: Field, finding: Finding, workspace: Path) -> Location:
    document = spec.reading.document
    folder = document.source.folder
    root = work_tree(folder) or spec.reading.permissions.current_folder
    found = _PATH_AND_LINE.fullmatch(finding.location or "")
    if not found or not found[1]:
        own = folder / os.path.basename(document.source.name)
        return Location(path=os.path.relpath(own, root), line=document.line)
    # People write it from the workspace, from the spec, or from the top of the repository.
    bases = workspace, document.folder_of(("finding", "location"))
    path = next((base / found[1] for base in bases if os.path.exists(base / found[1])), None)
    return Location(path=os.path.relpath(path, root) if path else found[1], line=int(found[2] or 0) or None)
