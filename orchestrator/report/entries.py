"""Turn the executor's results into the report's entries. This is the one place where they are redacted."""

import hashlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import msgspec

from nyx_orch.backends.contract import Output
from nyx_orch.orchestrator import results
from nyx_orch.orchestrator.credentials import add_credentials, masked, secret_outputs
from nyx_orch.orchestrator.redaction import MASK, Redactor
from nyx_orch.orchestrator.report import document, wording
from nyx_orch.orchestrator.report.document import Content, Entry

# For the names of files and steps: they are in the repository already, and reports link to them.
_unredacted = Redactor().text


def entry_id(label: str) -> str:
    return hashlib.sha256(label.encode(errors="backslashreplace")).hexdigest()[:20]


def unfinished_entry(subject: results.Subject, redactor: Redactor) -> Entry:
    """What stands in a report until the spec's result arrives."""
    text = redactor.text
    matrix = {text(str(key)): _json_value(value, redactor) for key, value in subject.matrix.items()}
    return Entry(
        name=text(subject.name),
        kind=subject.kind,
        path=_unredacted(subject.path),
        matrix=matrix,
        verdict=results.Verdict.INCONCLUSIVE,
        reason=document.UNFINISHED,
        message="The run ended before this spec finished.",
        expected=subject.expected,
        ok=False,
        backend=document.Backend(name="", isolation="", reason=""),
        id=entry_id(subject.label),
        label=text(subject.label),
        line=subject.line,
        description=text(subject.description),
        tags=tuple(map(text, subject.tags)),
        finding=_finding(subject.finding, redactor),
        location=document.Location(path=_unredacted(subject.location.path), line=subject.location.line),
        accepted_until=subject.accepted_until,
        spec_sha256=subject.spec_sha256,
        step_ids=tuple(map(_unredacted, subject.step_ids)),
        step_findings={
            _unredacted(step): _finding(each, redactor) for step, each in subject.step_findings.items()
        },
    )


def _finding(finding: results.Finding, redactor: Redactor) -> document.Finding:
    text = redactor.text
    return document.Finding(
        id=finding.id and text(finding.id),
        title=finding.title and text(finding.title),
        severity=finding.severity,
        cwe=finding.cwe,
        location=finding.location and text(finding.location),
        references=tuple(map(text, finding.references)),
        provenance=finding.provenance,
    )


def finished_entry(result: results.Result, redactor: Redactor) -> Entry:
    about = unfinished_entry(result.subject, redactor)
    redactor = redactor.copy()
    add_credentials(redactor, result.runs)
    text, backend = redactor.text, result.backend
    broke_at = result.broke_at and _unredacted(result.broke_at)
    # A step that merely failed says nothing of its finding.
    is_closed = result.verdict in (results.Verdict.FIXED, results.Verdict.NOT_CONFIRMED)
    broken_by = about.step_findings.get(broke_at) if broke_at and is_closed else None
    lead = f"broken by {wording.step_finding(broke_at, broken_by)}: " if broke_at and broken_by else ""
    return msgspec.structs.replace(
        about,
        verdict=result.verdict,
        reason=result.reason.value,
        message=lead + text(result.message),
        advice=text(result.advice),
        ok=result.ok and result.decided,
        broke_at=broke_at,
        broken_by=broken_by,
        replay_stable=result.replay_stable,
        proofs=tuple(proof.value for proof in result.proofs),
        fixed_by=tuple(
            document.Fix(repo=_unredacted(fix.repo), commit=fix.commit, subject=text(fix.subject))
            for fix in result.fixed_by
        ),
        undone=_Copier(redactor).content(Output(result.undone.encode(errors="backslashreplace"))),
        backend=document.Backend(
            name=_unredacted(backend.name), isolation=text(backend.isolation), reason=text(backend.reason)
        ),
        revisions=tuple(map(_revision, result.revisions)),
        duration=_seconds(result.duration),
        runs=tuple(map(_Copier(redactor).run, result.runs)),
    )


@dataclass(frozen=True)
class _Copier:
    redactor: Redactor

    def run(self, run: results.Run) -> document.Run:
        text = self.redactor.text
        # Two effects have fields of their own.
        logs = {e.source.removeprefix("log:"): e.content for e in run.effects if e.source.startswith("log:")}
        others = (e for e in run.effects if e.source.partition(":")[0] not in ("log", "callback"))
        return document.Run(
            role=run.role.value,
            variant=run.variant.value,
            repeat=run.repeat,
            index=run.index,
            tries=run.tries,
            fired=run.fired,
            clean=run.clean,
            rejected=run.rejected,
            denied=run.denied,
            broke_at=run.broke_at and _unredacted(run.broke_at),
            problem=text(run.problem),
            rejection_hint=text(run.rejection_hint),
            evidence=tuple(self.evidence(each, run) for each in run.evidence),
            looked_at=tuple(self.sentence(each, run) for each in run.looked_at),
            faults=tuple(document.Fault(reason=f.reason.value, message=text(f.message)) for f in run.faults),
            steps=tuple(map(self.step, run.steps)),
            service_logs=self.contents(logs),
            callbacks=tuple(self.content(e.content).text for e in run.effects if e.source == "callback"),
            effects=tuple(map(self.effect, others)),
            versions=self.texts(run.versions),
            duration=_seconds(run.duration),
        )

    def effect(self, effect: results.Effect) -> document.Effect:
        text = self.redactor.text
        return document.Effect(
            source=text(effect.source), title=text(effect.title), content=self.content(effect.content)
        )

    def step(self, step: results.StepRecord) -> document.Step:
        text, seen = self.redactor.text, step.observation
        return document.Step(
            id=_unredacted(step.id),
            clean=step.clean,
            rejected=step.rejected,
            ending=text(seen.ending),
            problem=text(step.problem),
            payload=None if step.payload is None else self.content(Output(step.payload)),
            request=self.request(seen.request) if seen.request else None,
            exit_code=seen.exit_code,
            signal=seen.signal,
            raised=self.raised(seen.raised) if seen.raised else None,
            http_status=seen.http_status,
            http_headers=self.headers(seen.http_headers),
            output=self.content(seen.output),
            other_answers=tuple(map(self.answer, step.observations[:-1])),
            stderr=self.content(seen.stderr),
            files=self.contents(seen.files),
            outputs=self.texts(step.outputs | dict.fromkeys(secret_outputs(step), MASK)),
            elapsed=_seconds(seen.elapsed),
        )

    def answer(self, seen: results.Observation) -> document.OtherAnswer:
        return document.OtherAnswer(
            ending=self.redactor.text(seen.ending),
            request=self.request(seen.request) if seen.request else None,
            http_status=seen.http_status,
            http_headers=self.headers(seen.http_headers),
            output=self.content(seen.output),
        )

    def request(self, request: results.Request) -> document.Request:
        return document.Request(
            service=_unredacted(request.service),
            method=self.redactor.text(request.method),
            target=self.redactor.text(request.target),
            headers=self.headers(request.headers),
            body=self.content(Output(request.body)),
        )

    def raised(self, raised: results.Raised) -> document.Raised:
        text = self.redactor.text
        return document.Raised(
            names=tuple(map(text, raised.names)),
            message=text(raised.message),
            errno=raised.errno and text(raised.errno),
        )

    def evidence(self, evidence: results.Evidence, run: results.Run) -> document.Evidence:
        evidence = self.widened(evidence, _source_of(evidence, run))
        return document.Evidence(
            says=self.redactor.text(evidence.says),
            source=evidence.source and self.redactor.text(evidence.source),
            excerpt=self.content(Output(evidence.excerpt)),
        )

    def sentence(self, evidence: results.Evidence, run: results.Run) -> str:
        shown = self.evidence(evidence, run)
        return f"{shown.says} `{shown.excerpt.text}`" if evidence.excerpt else shown.says

    def widened(self, evidence: results.Evidence, source: Output) -> results.Evidence:
        """An excerpt may hold half a secret. Take in the other half, so that it is recognised."""
        start = source.data.find(evidence.excerpt)
        if start < 0 or not evidence.excerpt:
            return evidence
        end = start + len(evidence.excerpt)
        for low, high in self.redactor.spans(source.data, truncated=source.truncated):
            if low < end and start < high:
                start, end = min(start, low), max(end, high)
        cut = source.truncated and end == len(source.data)
        return replace(evidence, excerpt=self.redactor.data(source.data[start:end], truncated=cut))

    def headers(self, headers: Iterable[tuple[str, str]]) -> tuple[document.Header, ...]:
        text = self.redactor.text
        return tuple(document.Header(text(name), text(masked(name, value))) for name, value in headers)

    def content(self, output: Output) -> Content:
        data = self.redactor.data(output.data, truncated=output.truncated or bool(output.unreadable))
        return Content.of(data, output.truncated, self.redactor.text(output.unreadable))

    def contents(self, outputs: Mapping[str, Output]) -> dict[str, Content]:
        return {self.redactor.text(name): self.content(outputs[name]) for name in sorted(outputs)}

    def texts(self, values: Mapping[str, str]) -> dict[str, str]:
        return {self.redactor.text(name): self.redactor.text(value) for name, value in values.items()}


def _source_of(evidence: results.Evidence, run: results.Run) -> Output:
    effects = [each.content for each in run.effects if each.source == evidence.source]
    if effects or not run.steps:
        return next((content for content in effects if evidence.excerpt in content.data), Output())
    kind, _, name = (evidence.source or "").partition(":")
    last = run.steps[-1].observation
    if kind == "file":
        return last.files.get(name, Output())
    outputs = (
        [last.stderr]
        if kind == "stderr"
        else [seen.output for seen in (last, *run.steps[-1].observations[:-1])]
    )
    return next((output for output in outputs if evidence.excerpt in output.data), Output())


def _revision(revision: results.Revision) -> document.Revision:
    return document.Revision(
        variant=revision.variant.value,
        repo=_unredacted(revision.repo),
        commit=revision.commit,
        dirty=revision.dirty,
    )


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


def _seconds(seconds: float) -> float:
    return round(seconds, 4) if math.isfinite(seconds) else 0.0
