"""Run jobs side by side, each lane within its own cap, so that a slow chain never holds up a harness."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from typing import Protocol

from nyx_orch.backends.contract import Lane
from nyx_orch.backends.log import log
from nyx_orch.orchestrator.cancel import Cancelled, stop_if_cancelled
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.passes.run import MapPasses
from nyx_orch.orchestrator.execute.passes.runner import PassPlan
from nyx_orch.orchestrator.execute.proof.trials import Trials
from nyx_orch.orchestrator.execute.proof.verify import result_of, verify
from nyx_orch.orchestrator.execute.schedule.caps import Caps
from nyx_orch.orchestrator.judge.verdict import Decision
from nyx_orch.orchestrator.results import Reason, Result, Run, Verdict


class Listener(Protocol):
    """Told of each job by its position, from any thread."""

    def started(self, index: int) -> None: ...

    def finished(self, index: int, result: Result) -> None: ...


# Takes one job to its result.
Judge = Callable[[Job, MapPasses], Result]


def verified(job: Job, map_passes: MapPasses) -> Result:
    return verify(Trials.here(job, map_passes), lambda: job.backend_used)


def run_jobs(
    jobs: Sequence[Job],
    caps: Caps,
    listener: Listener,
    cancel: threading.Event,
    kill_all: Callable[[], None],
    judge: Judge = verified,
) -> None:
    """Return when all have finished, or, once `cancel` is set, when all have cleaned up."""
    for turn in caps.split({job.case.lane for job in jobs}):
        with (
            _Passes(turn.get(Lane.FAST, 1)) as passes,
            ThreadPoolExecutor(sum(turn.values()), "job") as workers,
        ):
            running = []
            for lane, cap in turn.items():
                queue = [(index, job) for index, job in enumerate(jobs) if job.case.lane is lane][::-1]
                running += [
                    workers.submit(_work, queue, passes, listener, cancel, judge)
                    for _ in range(min(cap, len(queue)))
                ]
            while wait(running, timeout=0.1).not_done:
                if cancel.is_set():
                    kill_all()
            for worker in running:
                worker.result()


class _Passes(ThreadPoolExecutor):
    """Holds the passes of all harnesses to one cap."""

    def __init__(self, cap: int) -> None:
        super().__init__(cap, "pass")
        self._room = threading.Semaphore(cap)

    def run(self, waiting: Sized, run_one: Callable[[PassPlan], Run], plans: Iterable[PassPlan]) -> list[Run]:
        """Side by side only once no job is `waiting`. Until then the other jobs fill the lane."""

        def within_the_cap(plan: PassPlan) -> Run:
            with self._room:
                return run_one(plan)

        left, runs = deque(plans), []
        while left and waiting:
            runs.append(within_the_cap(left.popleft()))
        return [*runs, *self.map(within_the_cap, left)]


def _work(
    queue: list[tuple[int, Job]], passes: _Passes, listener: Listener, cancel: threading.Event, judge: Judge
) -> None:
    map_passes = partial(passes.run, queue)
    with suppress(Cancelled):
        while not cancel.is_set():
            try:
                index, job = queue.pop()
            except IndexError:
                return
            listener.started(index)
            listener.finished(index, run_job(job, map_passes, judge))


def run_job(job: Job, map_passes: MapPasses = map, judge: Judge = verified) -> Result:
    """Raises only `Cancelled`."""
    try:
        return judge(job, map_passes)
    except Cancelled:
        raise
    except Exception as error:  # A fault of ours in one spec must cost no other its result.
        stop_if_cancelled(job.current.run_context.cancel)
        return result_of(job.case.subject, _internal_error(error), job.backend_used)


def _internal_error(error: Exception) -> Decision:
    import traceback

    if isinstance(error, RuntimeError) and "can't start new thread" in str(error):
        advice = "Raise the limit on processes, or lower --jobs."
        return Decision(Verdict.ERRORED, Reason.SANDBOX_FAILED, "this host is short of processes", advice)
    log.error("a spec could not be run", exc_info=error)
    where = traceback.extract_tb(error.__traceback__)[-1]
    message = f"nyx-orch itself failed in {where.name}, line {where.lineno}: {type(error).__name__}: {error}"
    return Decision(Verdict.ERRORED, Reason.SANDBOX_FAILED, message, "Please report this, with the spec.")
