"""On the client: which workers take part, as they come and go."""

import asyncio
import time
from collections.abc import Callable

from nyx_orch.orchestrator.cluster.client.link import Lost, SchedulerLink, WorkerInfo
from nyx_orch.orchestrator.cluster.client.worker import RemoteWorker
from nyx_orch.orchestrator.cluster.messages import Terms

_ROLL_CALL_SECONDS = 0.5
_PAUSED = "Dask has paused it, as it does when a worker nears its --memory-limit"


class Workers:
    def __init__(
        self,
        link: SchedulerLink,
        terms: Terms,
        on_loss: Callable[[RemoteWorker], None],
        warn: Callable[[str], None],
    ) -> None:
        # Those that are joining too.
        self.members: dict[str, RemoteWorker] = {}
        self.ready: set[RemoteWorker] = set()
        # The names of those that Dask has paused, by address. Each joins when it resumes.
        self.paused: dict[str, str] = {}
        self.last_loss: float | None = None
        self.has_scheduler = True
        self._link = link
        self._terms = terms
        self._on_loss = on_loss
        self._warn = warn
        self._unfit: set[str] = set()
        self._is_closed = False
        self._attending: dict[RemoteWorker, asyncio.Task[None]] = {}
        self._leaving: list[asyncio.Task[None]] = []

    async def call_the_roll(self) -> None:
        present: dict[str, WorkerInfo] = {}
        try:
            present = await self._link.workers()
            self.has_scheduler = True
        except Lost:
            self.has_scheduler = False
        if self._is_closed:
            return  # Nobody would dismiss a worker that joined now.
        paused = {address: info.name for address, info in present.items() if info.is_paused}
        for address in paused.keys() - self.paused.keys():
            self._warn(f"worker {paused[address]} takes no work for now: {_PAUSED}")
        self.paused = paused
        for member in list(self.members.values()):
            if member.address in paused:
                self._release(member)
            elif member.address not in present:
                self.lose(
                    member, "it left the cluster" if self.has_scheduler else "the scheduler does not answer"
                )
        self._unfit &= present.keys()
        for address, info in present.items():
            if address not in self.members and address not in self._unfit and not info.is_paused:
                member = self.members[address] = RemoteWorker(self._link, address, info)
                self._attending[member] = asyncio.create_task(self._attend(member))

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_ROLL_CALL_SECONDS)
            await self.call_the_roll()

    def lose(self, member: RemoteWorker, why: str) -> None:
        """If the scheduler still lists it, it joins again with nothing in hand."""
        if member in self._attending:
            self._warn(f"worker {member.name} was lost: {why}")
            self._release(member)

    async def close(self) -> None:
        """Return when all that can be reached have cleaned up."""
        self._is_closed = True
        for leaving in self._leaving:
            leaving.cancel()
        for member in list(self._attending):
            self._dismiss(member)
        await asyncio.gather(*self._leaving, return_exceptions=True)

    async def _attend(self, member: RemoteWorker) -> None:
        try:
            refusal = await member.join(self._terms)
        except Lost as lost:
            refusal = str(lost)
        if refusal:
            self._warn(f"worker {member.name} takes no part: {refusal}")
            self._unfit.add(member.address)
            self._dismiss(member)
            return
        self.ready.add(member)
        try:
            await member.keep_in_touch()
        except Lost as lost:
            self.lose(member, str(lost))

    def _release(self, member: RemoteWorker) -> None:
        """Give its cases to others."""
        self.last_loss = time.monotonic()
        self._dismiss(member)
        self._on_loss(member)

    def _dismiss(self, member: RemoteWorker) -> None:
        del self.members[member.address]
        self.ready.discard(member)
        self._attending.pop(member).cancel()
        self._leaving.append(asyncio.create_task(member.leave()))
