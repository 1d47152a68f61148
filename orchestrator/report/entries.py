"""Turn the executor's results into the report's entries. This is the one place where they are redacted.

A field of the report is filled from the executor's field of the same name, and is redacted unless it is
listed here. So a new field needs no code, and cannot leak by being forgotten.
"""

import hashlib
import math
from collections.abc import Mapping
from enum import Enum
from typing import Any, TypeVar

import msgspec

from nyx_orch.backends.contract import Output
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator import observations, results
from nyx_orch.orchestrator.credentials import add_credentials, masked, secret_outputs
from nyx_orch.orchestrator.redaction import MASK, Redactor
from nyx_orch.orchestrator.report import document, wording
from nyx_orch.orchestrator.report.document import Content, Entry

S = TypeVar("S", bound=msgspec.Struct)

# Fixed words, and the names of files and steps: those are in the repository, and reports link to them.
_UNREDACTED: dict[type, tuple[str, ...]] = {
    Entry: ("kind", "path", "accepted_until", "spec_sha256", "step_ids"),
    document.Backend: ("name",),
    document.Cell: ("outcome",),
    document.Finding: ("severity", "provenance"),
    document.Fix: ("repo", "commit"),
    document.Location: ("path",),
    document.Request: ("service",),
    document.Revision: ("repo", "commit"),
    document.Run: ("broke_at",),
    document.Step: ("id",),
}
# Any other type of the executor's is stored as the report's type of the same name.
_STORED_AS = {"BackendUsed": "Backend", "Observation": "OtherAnswer"}


def entry_id(label: str) -> str:
    return hashlib.sha256(label.encode(errors="backslashreplace")).hexdigest()[:20]


def unfinished_entry(subject: results.Subject, redactor: Redactor) -> Entry:
    """What stands in a report until the spec's result arrives."""
    copier = _Copier(redactor)
    return copier.copy(
        Entry,
        subject,
        id=entry_id(subject.label),
        matrix=_json_value(subject.matrix, redactor),
        step_findings={_PLAIN.value(step): copier.value(it) for step, it in subject.step_findings.items()},
        verdict=results.Verdict.INCONCLUSIVE,
        expected=subject.expected,
        reason=document.UNFINISHED,
        message="The run ended before this spec finished.",
        ok=False,
        backend=document.Backend(name="", isolation="", reason=""),
    )


def finished_entry(result: results.Result, redactor: Redactor) -> Entry:
    about = unfinished_entry(result.subject, redactor)
    copier = _Copier(redactor.copy())
    add_credentials(copier.redactor, result.runs)
    broke_at = _PLAIN.value(result.broke_at)
    # A step that merely failed says nothing of its finding.
    is_closed = result.verdict in (results.Verdict.FIXED, results.Verdict.NOT_CONFIRMED)
    broken_by = about.step_findings.get(broke_at) if is_closed else None
    lead = f"broken by {wording.step_finding(broke_at, broken_by)}: " if broken_by else ""
    outcome = copier.fields(
        Entry,
        result,
        verdict=result.verdict,
        message=lead + copier.value(result.message),
        ok=result.ok and result.decided,
        broke_at=broke_at,
        broken_by=broken_by,
        undone=copier.value(result.undone.encode(errors="backslashreplace")),
        runs=tuple(map(copier.run, result.runs)),
    )
    return msgspec.structs.replace(about, **outcome)


class _Copier:
    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor

    def copy(self, kind: type[S], origin: object, /, **given: object) -> S:
        return kind(**self.fields(kind, origin, **given))

    def fields(self, kind: type[msgspec.Struct], origin: object, /, **given: object) -> dict[str, object]:
        """Those that are given, which are redacted already, and the others of `kind` that `origin` has."""
        for name in kind.__struct_fields__:
            if name in given or not hasattr(origin, name):
                continue
            value = getattr(origin, name)
            if name.endswith("headers"):
                given[name] = tuple(document.Header(*self.value((n, masked(n, v)))) for n, v in value)
            else:
                given[name] = (_PLAIN if name in _UNREDACTED.get(kind, ()) else self).value(value)
        return given

    def value(self, value: Any) -> Any:
        match value:
            case None | int():
                return value
            case Enum():
                return value.value
            case str():
                return value and self.redactor.text(value)
            case float():
                return round(value, 4) if math.isfinite(value) else 0.0
            case tuple() | list():
                return tuple(map(self.value, value))
            case bytes():
                return self.value(Output(value))
            case Output(data=data, truncated=truncated, unreadable=why):
                data = self.redactor.data(data, truncated=truncated or bool(why))
                return Content.of(data, truncated, self.value(why))
            case observations.Screenshot(jpeg=jpeg, text=text):
                return document.Screenshot(jpeg=jpeg if self.redactor.data(text) == text else None)
            case Mapping():
                return {self.value(key): self.value(each) for key, each in value.items()}
        name = type(value).__name__
        return self.copy(getattr(document, _STORED_AS.get(name, name)), value)

    def run(self, run: results.Run) -> document.Run:
        # Two effects have fields of their own.
        logs = {e.source.removeprefix("log:"): e.content for e in run.effects if e.source.startswith("log:")}
        others = [e for e in run.effects if e.source.partition(":")[0] not in ("log", "callback")]
        return self.copy(
            document.Run,
            run,
            evidence=tuple(self.evidence(each, run) for each in run.evidence),
            looked_at=tuple(self.sentence(each, run) for each in run.looked_at),
            steps=tuple(map(self.step, run.steps)),
            service_logs=self.value(dict(sorted(logs.items()))),
            callbacks=tuple(self.value(e.content).text for e in run.effects if e.source == "callback"),
            effects=self.value(others),
        )

    def step(self, step: results.StepRecord) -> document.Step:
        own = self.fields(
            document.Step,
            step,
            other_answers=self.value(step.observations[:-1]),
            files=self.value(dict(sorted(step.observation.files.items()))),
            outputs=self.value(step.outputs | dict.fromkeys(secret_outputs(step), MASK)),
        )
        return self.copy(document.Step, step.observation, **own)

    def evidence(self, evidence: results.Evidence, run: results.Run) -> document.Evidence:
        """An excerpt may hold half a secret. Take in the other half, so that it is recognised."""
        source = _source_of(evidence, run)
        if evidence.excerpt and (start := source.data.find(evidence.excerpt)) >= 0:
            end = start + len(evidence.excerpt)
            for low, high in self.redactor.spans(source.data, truncated=source.truncated):
                if low < end and start < high:
                    start, end = min(start, low), max(end, high)
            cut = source.truncated and end == len(source.data)
            evidence = replace(evidence, excerpt=self.redactor.data(source.data[start:end], truncated=cut))
        return self.copy(document.Evidence, evidence)

    def sentence(self, evidence: results.Evidence, run: results.Run) -> str:
        shown = self.evidence(evidence, run)
        return f"{shown.says} `{shown.excerpt.text}`" if evidence.excerpt else shown.says


# It knows no secret, and only spells out what cannot be encoded.
_PLAIN = _Copier(Redactor())


def _source_of(evidence: results.Evidence, run: results.Run) -> Output:
    effects = [each.content for each in run.effects if each.source == evidence.source]
    if effects or not run.steps:
        return next((content for content in effects if evidence.excerpt in content.data), Output())
    kind, _, name = (evidence.source or "").partition(":")
    last = run.steps[-1].observation
    if kind == "console":
        return last.console
    if kind == "file":
        return last.files.get(name, Output())
    outputs = (
        [last.stderr]
        if kind == "stderr"
        else [seen.output for seen in (last, *run.steps[-1].observations[:-1])]
    )
    return next((output for output in outputs if evidence.excerpt in output.data), Output())


def _json_value(value: object, redactor: Redactor) -> object:
    if isinstance(value, Mapping):
        return {redactor.text(str(key)): _json_value(each, redactor) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_json_value(each, redactor) for each in value]
    # Exact types only: the encoder refuses subclasses, such as a number that remembers its spelling.
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    return redactor.text(f"{value}")
