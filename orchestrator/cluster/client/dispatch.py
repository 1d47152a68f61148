"""On the client: hand each case to a worker with a free slot, until every case has a result.

Dask would keep a task that can run nowhere waiting for ever, and cannot move one that a worker
refuses. So cases wait here, and each becomes a task only when its worker is known.
"""

import asyncio
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Protocol

from nyx_orch.backends.contract import Lane
from nyx_orch.backends.log import log
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.baselines.source import Baselines
from nyx_orch.orchestrator.cancel import TICK
from nyx_orch.orchestrator.cluster.client.backlog import Backlog, Ticket
from nyx_orch.orchestrator.cluster.client.bundle import Packer
from nyx_orch.orchestrator.cluster.client.link import Lost, SchedulerLink
from nyx_orch.orchestrator.cluster.client.remote_case import NO_BACKEND, RemoteCase, WorkerRefused
from nyx_orch.orchestrator.cluster.client.worker import RemoteWorker
from nyx_orch.orchestrator.cluster.client.workers import Workers
from nyx_orch.orchestrator.cluster.messages import Reply
from nyx_orch.orchestrator.execute.passes.trial import Trial
from nyx_orch.orchestrator.execute.schedule.caps import Caps
from nyx_orch.orchestrator.execute.schedule.groups import Groups
from nyx_orch.orchestrator.execute.schedule.lanes import Listener
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.results import Reason, Result, Verdict

_MOST_TRIES = 3
_MOST_REFUSALS_SHOWN = 3


class ClusterListener(Listener, Protocol):
    """Also told of what only the workers can find out."""

    def note(self, text: str) -> None: ...

    def warn(self, text: str) -> None: ...


class Dispatcher:
    def __init__(
        self, link: SchedulerLink, packer: Packer, caps: Caps, patience: float, listener: ClusterListener
    ) -> None:
        """`patience` is how long a case waits for a worker to come, or to come back."""
        self._caps = caps
        self._patience = patience
        self._listener = listener
        self._cancel = packer.cancel
        self._packer = packer
        self._packing = ThreadPoolExecutor(1, "pack")
        # One for each case that a worker has. They mostly wait.
        self._verifying = ThreadPoolExecutor(4096, "verify")
        self._cases: Sequence[Baselines] = ()
        self._workers = Workers(link, packer.terms, self._take_back, listener.warn)
        self._backlog = Backlog()
        self._groups = Groups(())
        self._ending_groups: list[asyncio.Task[None]] = []
        self._running: dict[asyncio.Task[Result | WorkerRefused], tuple[Ticket, RemoteWorker]] = {}

    async def run(self, cases: Sequence[Baselines]) -> None:
        """Return when all have a result, or, once `cancel` is set, when the workers have cleaned up."""
        self._cases = cases
        self._groups = groups = Groups([each.case for each in cases])
        for index in groups.in_order():
            self._backlog.add(
                Ticket(index, cases[index].case, next(iter(groups.of[index]), None), groups.turns[index])
            )
        began = time.monotonic()
        await self._workers.call_the_roll()
        watching = asyncio.create_task(self._workers.watch())
        try:
            while (self._backlog or self._running) and not self._cancel.is_set():
                self._hand_out()
                self._give_up_on_the_stranded(began)
                await asyncio.wait(
                    [watching, *self._running], timeout=TICK, return_when=asyncio.FIRST_COMPLETED
                )
                if watching.done():
                    watching.result()
                self._collect()
        finally:
            for task in (watching, *self._running, *self._ending_groups):
                task.cancel()
            await self._workers.close()
            self._packing.shutdown(cancel_futures=True)
            await asyncio.to_thread(self._verifying.shutdown)

    def _hand_out(self) -> None:
        """Harnesses first, and one case to each worker in turn."""
        for lane, cap in ((Lane.FAST, self._caps.fast), (Lane.CHAIN, self._caps.chain)):
            held: dict[RemoteWorker, list[Ticket]] = {member: [] for member in self._workers.ready}
            for ticket, member in self._running.values():
                held[member].append(ticket)
            in_lane = {
                member: sum(each.case.lane is lane and not each.is_aside for each in held[member])
                for member in held
            }
            present = {member.address for member in held}
            willing = {member for member in held if in_lane[member] < member.slots[lane]}
            while (
                willing
                and _is_below(sum(not each.is_aside for each, _ in self._running.values()), self._caps.total)
                and _is_below(sum(in_lane.values()), cap)
            ):
                member = min(willing, key=in_lane.__getitem__)
                if in_lane[member] < member.slots[lane] and (
                    taken := self._backlog.take(lane, member.address, held[member], present)
                ):
                    self._running[asyncio.create_task(self._attempt(taken, member))] = taken, member
                    held[member].append(taken)
                    in_lane[member] += 1
                else:
                    willing.remove(member)

    async def _attempt(self, ticket: Ticket, member: RemoteWorker) -> Result | WorkerRefused:
        self._listener.started(ticket.index)
        send = partial(self._send, ticket, member)
        try:
            return await RemoteCase(self._cases[ticket.index], send, self._listener.note).result(
                self._verifying, ticket.step_aside
            )
        except WorkerRefused as refusal:
            return refusal
        except Lost:
            raise
        except Exception as error:  # What is wrong with one case must cost no other its result.
            if not isinstance(error, OSError):
                log.exception("a spec could not be sent")
            advice = "Check that they can be read, and that TMPDIR has room."
            return _errored(ticket, f"its files could not be sent: {error}", advice)

    async def _send(self, ticket: Ticket, member: RemoteWorker, trial: Trial) -> Reply:
        case = ticket.case
        bundle, trees = await asyncio.wrap_future(self._packing.submit(self._packer.bundle, case, trial))
        answer = await member.run(case.lane, replace(bundle, groups=self._groups.of[ticket.index]), trees)
        if answer.secrets:
            REDACTOR.add(answer.secrets)
        for warning in answer.warnings:
            self._listener.warn(f"worker {member.name}: {warning}")
        return answer

    def _collect(self) -> None:
        # One loss takes back all the tasks of its worker, so the list is never kept.
        while not self._cancel.is_set() and (
            task := next((each for each in self._running if each.done()), None)
        ):
            ticket, member = self._running[task]
            if task.cancelled() or isinstance(task.exception(), Lost):
                self._workers.lose(
                    member, "Dask cancelled its task" if task.cancelled() else str(task.exception())
                )
                continue
            del self._running[task]
            self._settle(ticket, member, task.result())

    def _settle(self, ticket: Ticket, member: RemoteWorker, result: Result | WorkerRefused) -> None:
        if isinstance(result, WorkerRefused):
            ticket.refusals[member.address] = f"worker {member.name}: {result}"
            self._backlog.add(ticket)
        else:
            backend = replace(result.backend, reason=f"on worker {member.name}: {result.backend.reason}")
            self._finish(ticket, replace(result, backend=backend))

    def _finish(self, ticket: Ticket, result: Result) -> None:
        self._listener.finished(ticket.index, result)
        for number in self._groups.finish(ticket.index):
            users = (member for member in self._workers.ready if number in member.groups)
            self._ending_groups += (asyncio.create_task(member.end_group(number)) for member in users)

    def _take_back(self, member: RemoteWorker) -> None:
        for task in [task for task, (_, holder) in self._running.items() if holder is member]:
            task.cancel()
            ticket, _ = self._running.pop(task)
            ticket.lost_on.append(member.name)
            if len(ticket.lost_on) < _MOST_TRIES:
                self._backlog.add(ticket)
            else:
                message = f"each worker that it was given to was lost or paused: {', '.join(ticket.lost_on)}"
                advice = "It may be what kills them, by its memory for instance. Their logs say more."
                self._finish(ticket, _errored(ticket, message, advice))

    def _give_up_on_the_stranded(self, began: float) -> None:
        workers, now = self._workers, time.monotonic()
        if workers.last_loss and now < workers.last_loss + self._patience:
            return
        addresses = {
            lane: {each.address for each in workers.members.values() if each.slots[lane]} for lane in Lane
        }
        # A lane with no worker at all may be on a cluster that is still starting.
        lanes = {lane: found for lane, found in addresses.items() if found or now >= began + self._patience}
        for ticket in self._backlog.stranded(lanes):
            self._finish(ticket, _errored(ticket, *self._why_stranded(ticket)))

    def _why_stranded(self, ticket: Ticket) -> tuple[str, str]:
        longer = "--cluster-wait sets how long to wait for one."
        if not self._workers.has_scheduler:
            return "the scheduler stopped answering", "Start it again, and run the specs again."
        if self._workers.paused and not ticket.refusals:
            names = ", ".join(self._workers.paused.values())
            advice = f"Dask pauses a worker that nears its --memory-limit: raise that. {longer}"
            return f"no worker could run it while these are paused: {names}", advice
        if not self._workers.members:
            return "the cluster has no worker that could run it", f"Start a worker. {longer}"
        if ticket.refusals:
            said = "\n".join(list(ticket.refusals.values())[:_MOST_REFUSALS_SHOWN])
            return f"no worker would run it: {said}", "`nyx-orch doctor` on a worker says what works there."
        lane = ticket.case.lane
        return f"no worker has the {lane} lane", f"Start one with --resources {lane}=2. {longer}"


def _is_below(count: int, cap: int | None) -> bool:
    return cap is None or count < cap


def _errored(ticket: Ticket, message: str, advice: str) -> Result:
    return Result(
        subject=ticket.case.subject,
        verdict=Verdict.ERRORED,
        reason=Reason.SANDBOX_FAILED,
        message=message,
        advice=advice,
        ok=False,
        backend=NO_BACKEND,
    )
