"""Take one job to its result: today's code, the baseline if that can change the verdict, and the repeats."""

import datetime
import time
from dataclasses import replace

from nyx_orch.backends.contract import Lane
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.passes import MapPasses, run_passes
from nyx_orch.orchestrator.execute.rewind import run_pinned
from nyx_orch.orchestrator.judge.verdict import Decision, agree, conclude, needs_baseline, satisfies
from nyx_orch.orchestrator.results import BackendUsed, Result, Revision, Run, Variant, Verdict


def verify(job: Job, map_passes: MapPasses = map) -> Result:
    began = time.monotonic()
    is_chain = job.case.lane is Lane.CHAIN
    runs: list[Run] = []
    decisions = []
    for repeat in range(job.case.replay + 1):
        current, baseline = run_passes(job.current, map_passes), None
        if job.baseline and needs_baseline(current, is_chain=is_chain):
            baseline = run_pinned(job.baseline, map_passes)
        decisions.append(conclude(current, baseline, is_chain=is_chain))
        runs += (replace(run, repeat=repeat) if repeat else run for run in current + (baseline or []))
    decision, is_stable = agree(decisions)
    result = result_of(job, decision)
    if job.baseline and any(run.variant is Variant.BASELINE for run in runs):
        pinned = (
            Revision(variant=Variant.BASELINE, repo=pin.tree.name, commit=pin.commit)
            for pin in job.baseline.pins
        )
        result = replace(result, revisions=(*result.revisions, *pinned))
    return replace(result, replay_stable=is_stable, runs=tuple(runs), duration=time.monotonic() - began)


def result_of(job: Job, decision: Decision) -> Result:
    subject, backend = job.case.subject, job.choice.backend
    is_ok, message, advice = satisfies(decision.verdict, subject.expected), decision.message, decision.advice
    today = datetime.datetime.now(datetime.UTC).date().isoformat()
    if is_ok and subject.accepted_until and subject.accepted_until < today:
        is_ok, message = False, f"{message}; it was accepted only until {subject.accepted_until}"
        advice = "Fix the bug, or move `accepted_until`."
    elif not is_ok and decision.verdict in (Verdict.FIXED, Verdict.NOT_CONFIRMED):
        advice = "It no longer fires. If it has been fixed, remove `expect: confirmed`."
    return Result(
        subject=subject,
        verdict=decision.verdict,
        reason=decision.reason,
        message=message,
        advice="" if is_ok else advice,
        ok=is_ok,
        broke_at=decision.broke_at,
        backend=BackendUsed(name=backend.name, isolation=backend.isolation, reason=job.choice.reason),
        revisions=job.revisions,
    )
