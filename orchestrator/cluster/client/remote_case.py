"""On the client: take one case to its result, while a worker runs each of its trials.

A worker gets no .git, so the baseline's trees are written here, by the same code as for a local run.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, Executor, Future
from typing import Any

from nyx_orch.orchestrator.baselines.source import Baselines
from nyx_orch.orchestrator.cluster.messages import Reply
from nyx_orch.orchestrator.execute.passes.trial import Trial
from nyx_orch.orchestrator.execute.proof.sharing import StepAside, verify_sharing
from nyx_orch.orchestrator.execute.proof.trials import Trials
from nyx_orch.orchestrator.results import BackendUsed, Result, Run

NO_BACKEND = BackendUsed(name="", isolation="", reason="it did not run")


class WorkerRefused(Exception):
    """This worker cannot run the case. Another may."""


class RemoteCase:
    def __init__(
        self,
        baselines: Baselines,
        send: Callable[[Trial], Coroutine[Any, Any, Reply]],
        note: Callable[[str], None],
    ) -> None:
        self._trials = Trials(baselines.case, baselines, self._run_trial, note)
        self._send = send
        self._loop = asyncio.get_running_loop()
        self._backend = NO_BACKEND
        self._lock = threading.Lock()
        self._under_way: list[Future[Reply]] = []
        self._is_given_up = False

    async def result(self, threads: Executor, step_aside: StepAside) -> Result:
        """Raises `WorkerRefused`, or whatever `send` does."""
        try:
            return await asyncio.wrap_future(
                threads.submit(verify_sharing, self._trials, lambda: self._backend, step_aside)
            )
        finally:
            # Cancelling the task does not stop its thread.
            with self._lock:
                self._is_given_up = True
                for each in self._under_way:
                    each.cancel()

    def _run_trial(self, trial: Trial) -> list[Run]:
        with self._lock:
            if self._is_given_up:
                raise CancelledError
            sent = asyncio.run_coroutine_threadsafe(self._send(trial), self._loop)
            self._under_way = [sent, *(each for each in self._under_way if not each.done())]
        answer = sent.result()
        if answer.backend is None:
            raise WorkerRefused(answer.refusal)
        self._backend = answer.backend
        return list(answer.runs)
