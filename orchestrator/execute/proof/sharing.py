"""Take a case to its result on a shared environment, and again on a fresh one unless that result is safe."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.execute.passes.trial import Sharing, Trial
from nyx_orch.orchestrator.execute.proof.trials import Trials
from nyx_orch.orchestrator.execute.proof.verify import result_of, verify
from nyx_orch.orchestrator.execute.resources.groups import shared_environment_key
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.judge.verdict import Decision, satisfies
from nyx_orch.orchestrator.results import BackendUsed, Reason, Result, Role, Run, Verdict

# While it is entered the case only waits, and the next may have its place.
StepAside = Callable[[], AbstractContextManager[object]]

_SLOW_TRIAL_SECONDS = 0.05
_FLAKY_ADVICE = (
    "Either an earlier pass left something that lets it fire, which may be a bug of its own, or it fires "
    "only sometimes. Clear that state in `environment.reset`, or add `attempts`."
)


def verify_sharing(
    trials: Trials, backend: Callable[[], BackendUsed], step_aside: StepAside = nullcontext
) -> Result:
    if shared_environment_key(trials.case) is None:
        return verify(trials, backend)
    began, run_trial = time.monotonic(), trials.run_trial
    shared = _on_the_shared_one(trials, backend)
    is_expected = shared and satisfies(shared.verdict, shared.subject.expected)
    run_trial(Trial(sharing=Sharing.HAND_OVER if is_expected else Sharing.GIVE_UP))
    with step_aside() if is_expected else nullcontext():
        doubts = [run.problem for run in run_trial(Trial(sharing=Sharing.LEAVE))]
    if shared and is_expected and not doubts:
        return shared
    fresh = replace(verify(trials, backend), duration=time.monotonic() - began)
    if shared and not is_expected and shared.verdict is Verdict.CONFIRMED is not fresh.verdict:
        return _flaky(shared, fresh)
    why = next(iter(doubts), f"it was {shared.verdict} ({shared.reason})" if shared else "nothing ran")
    first, newline, rest = fresh.message.partition("\n")
    note = f" [decided on a fresh environment, since on the shared one {why}]"
    return replace(fresh, message=first + note + newline + rest)


def loading_baselines_ahead(trials: Trials) -> Trials:
    """For the first spec with a preload. All others would wait for today's, and then for each baseline's."""
    return _with_baselines_ahead(trials, roles=(Role.CONTROL,), only=0)


class _InDoubt(Exception):
    pass


def _on_the_shared_one(trials: Trials, backend: Callable[[], BackendUsed]) -> Result | None:
    """None if a doubt came up before its last trial."""
    if trials.case.baseline and trials.case.subject.expected is not Verdict.CONFIRMED:
        trials = _with_baselines_ahead(trials, sharing=Sharing.START)

    def run_trial(trial: Trial) -> list[Run]:
        if runs := trials.run_trial(replace(trial, sharing=Sharing.RUN)):
            return runs
        raise _InDoubt

    with suppress(_InDoubt):
        return verify(replace(trials, run_trial=run_trial), backend)
    return None


def _with_baselines_ahead(trials: Trials, **how: Any) -> Trials:
    """Beside the first trial, each likely baseline gets one too, changed as `how` says."""
    is_first = True

    def run_trial(trial: Trial) -> list[Run]:
        nonlocal is_first
        with _baselines_starting(trials, **how) if is_first else nullcontext():
            is_first = False
            return trials.run_trial(trial)

    return replace(trials, run_trial=run_trial)


@contextmanager
def _baselines_starting(trials: Trials, **how: Any) -> Iterator[None]:
    """If a trial is slow, its services or preload are starting. So may those of the baselines meanwhile."""
    from nyx_orch.orchestrator.execute.proof.baseline import likely_code

    starting = replace(trials, run_trial=lambda each: trials.run_trial(replace(each, **how)))
    is_over = threading.Event()

    def start_all() -> None:
        if not is_over.wait(_SLOW_TRIAL_SECONDS):
            # Whatever goes wrong here is met again when the baseline has its turn.
            with suppress(HistoryError, OSError), ThreadPoolExecutor() as threads:
                list(threads.map(starting.run, likely_code(trials)))

    with ThreadPoolExecutor(1) as thread:
        started = thread.submit(start_all)
        try:
            yield
        finally:
            is_over.set()
    started.result()


def _flaky(shared: Result, fresh: Result) -> Result:
    message = f"on a shared environment {shared.message}; on a fresh one, {fresh.verdict}: {fresh.message}"
    decision = Decision(Verdict.INCONCLUSIVE, Reason.FLAKY, message, _FLAKY_ADVICE)
    after = 1 + max(run.repeat for run in shared.runs)
    return replace(
        result_of(shared.subject, decision, fresh.backend),
        revisions=fresh.revisions,
        replay_stable=False,
        runs=(*shared.runs, *(replace(run, repeat=run.repeat + after) for run in fresh.runs)),
        duration=fresh.duration,
    )
