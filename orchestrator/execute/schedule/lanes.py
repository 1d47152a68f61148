"""Run jobs side by side, each lane within its own cap, so that a slow chain never holds up a harness."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import groupby
from typing import Protocol

from nyx_orch.backends.contract import Lane
from nyx_orch.backends.log import log
from nyx_orch.orchestrator.cancel import Cancelled, stop_if_cancelled
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.passes.run import MapPasses
from nyx_orch.orchestrator.execute.passes.runner import PassPlan
from nyx_orch.orchestrator.execute.proof.sharing import StepAside, loading_baselines_ahead, verify_sharing
from nyx_orch.orchestrator.execute.proof.trials import Trials
from nyx_orch.orchestrator.execute.proof.verify import result_of
from nyx_orch.orchestrator.execute.schedule.caps import Caps
from nyx_orch.orchestrator.execute.schedule.groups import Groups
from nyx_orch.orchestrator.judge.verdict import Decision
from nyx_orch.orchestrator.results import Reason, Result, Run, Verdict


class Listener(Protocol):
    """Told of each job by its position, from any thread."""

    def started(self, index: int) -> None: ...

    def finished(self, index: int, result: Result) -> None: ...


# Takes one job to its result.
Judge = Callable[[Job, MapPasses, StepAside], Result]

# The most cases that wait out `settle` on one shared environment.
_MOST_WAITING = 64


def verified(job: Job, map_passes: MapPasses, step_aside: StepAside) -> Result:
    trials, case = Trials.here(job, map_passes), job.case
    preload = (
        case.lane is Lane.FAST
        and not case.current.sandbox.allow_write
        and case.current.steps[0].action.preload
    )
    if (
        preload
        and case.baseline
        and job.current.run_context.scope.once(("first with", preload), lambda: job) is job
    ):
        trials = loading_baselines_ahead(trials)
    return verify_sharing(trials, lambda: job.backend_used, step_aside)


def run_jobs(
    jobs: Sequence[Job],
    caps: Caps,
    listener: Listener,
    cancel: threading.Event,
    kill_all: Callable[[], None],
    judge: Judge = verified,
) -> None:
    """Return when all have finished, or, once `cancel` is set, when all have cleaned up."""
    groups = Groups([job.case for job in jobs])
    order = groups.in_order()

    def run_one(index: int, map_passes: MapPasses, step_aside: StepAside) -> None:
        with suppress(Cancelled):
            stop_if_cancelled(cancel)
            listener.started(index)
            listener.finished(index, run_job(jobs[index], map_passes, judge, step_aside))
            for number in groups.finish(index):
                jobs[index].current.run_context.end_group(groups.keys[number])

    for turn in caps.split({job.case.lane for job in jobs}):
        with (
            _Passes(turn.get(Lane.FAST, 1)) as passes,
            ThreadPoolExecutor(sum(turn.values()), "job") as workers,
        ):
            running = []
            for lane, cap in turn.items():
                own = (index for index in order if jobs[index].case.lane is lane)
                batches = groupby(
                    own, lambda index: -1 - index if groups.turns[index] is None else groups.turns[index]
                )
                queue = [list(batch) for _, batch in batches][::-1]
                running += [
                    workers.submit(_work, queue, partial(passes.run, queue), run_one)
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
    queue: list[list[int]], map_passes: MapPasses, run_one: Callable[[int, MapPasses, StepAside], None]
) -> None:
    while True:
        try:
            batch = queue.pop()
        except IndexError:
            return
        if len(batch) == 1:
            run_one(batch[0], map_passes, nullcontext)
        else:
            _in_turns([partial(run_one, index, map_passes) for index in batch])


def _in_turns(batch: Sequence[Callable[[StepAside], None]]) -> None:
    """One after another, but each begins as soon as the one before it only waits."""
    turn = threading.Semaphore()

    @contextmanager
    def step_aside() -> Iterator[None]:
        turn.release()
        try:
            yield
        finally:
            turn.acquire()

    with ThreadPoolExecutor(_MOST_WAITING, "job") as threads:
        room, running = threading.Semaphore(_MOST_WAITING), []
        for run in batch:
            room.acquire()
            turn.acquire()
            running.append(threads.submit(run, step_aside))
            running[-1].add_done_callback(lambda _: turn.release())
            running[-1].add_done_callback(lambda _: room.release())
    for each in running:
        each.result()


def run_job(
    job: Job, map_passes: MapPasses = map, judge: Judge = verified, step_aside: StepAside = nullcontext
) -> Result:
    """Raises only `Cancelled`."""
    try:
        return judge(job, map_passes, step_aside)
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
