"""On the client: one worker, for as long as it takes part in the run."""

import asyncio
import uuid
from contextlib import suppress

from nyx_orch.backends.contract import Lane
from nyx_orch.orchestrator.cluster.client.bundle import PackedTree
from nyx_orch.orchestrator.cluster.client.link import Lost, SchedulerLink, WorkerInfo
from nyx_orch.orchestrator.cluster.messages import Bundle, Chunk, GroupEnd, Renewal, Reply, Terms
from nyx_orch.orchestrator.cluster.worker import tasks
from nyx_orch.orchestrator.execute.passes.trial import Sharing

# Each side gives the other up after this long without a word.
_LEASE_SECONDS = 20.0
_PIECE_BYTES = 4 * 1024 * 1024


def slots_of(info: WorkerInfo) -> dict[Lane, int]:
    """A worker that names neither lane among its resources takes both, by its number of threads."""
    if any(lane.value in info.resources for lane in Lane):
        return {lane: int(info.resources.get(lane.value, 0)) for lane in Lane}
    return {Lane.FAST: info.threads, Lane.CHAIN: max(1, info.threads // 2)}


class RemoteWorker:
    """Its methods raise `Lost`."""

    def __init__(self, link: SchedulerLink, address: str, info: WorkerInfo) -> None:
        self.address = address
        self.name = info.name
        self.slots = slots_of(info)
        # Those of which it has run a case.
        self.groups: set[int] = set()
        self._link = link
        self._resources = info.resources
        self._token = uuid.uuid4().hex
        self._sent: dict[str, Reply] = {}
        self._sending: dict[str, asyncio.Lock] = {}

    async def join(self, terms: Terms) -> str | None:
        """Why it cannot take part, if it cannot."""
        if fault := await self._link.wrong_version(self.address):
            return f"it {fault}"
        answer: Reply | None = await self._link.call(
            self.address, tasks.begin, self._token, terms, _LEASE_SECONDS, within=3 * _LEASE_SECONDS
        )
        return answer.refusal if answer else "nyx-orch did not start there; the worker's log says why"

    async def keep_in_touch(self) -> None:
        """Ends only by raising `Lost`."""
        while True:
            await asyncio.sleep(_LEASE_SECONDS / 4)
            await self._ask(Renewal(), _LEASE_SECONDS)

    async def run(self, lane: Lane, bundle: Bundle, trees: list[PackedTree]) -> Reply:
        for tree in trees:
            async with self._sending.setdefault(tree.name, asyncio.Lock()):
                if tree.name not in self._sent:
                    self._sent[tree.name] = await self._send(tree)
            if self._sent[tree.name].refusal:
                return self._sent[tree.name]
        self.groups.update(bundle.groups)
        takes_a_slot = lane.value in self._resources and bundle.trial.sharing is not Sharing.LEAVE
        resources = {lane.value: 1} if takes_a_slot else {}
        return _given(await self._link.task(self.address, resources, tasks.run, self._token, bundle))

    async def end_group(self, number: int) -> None:
        with suppress(Lost):
            await self._ask(GroupEnd(number), None)

    async def leave(self) -> None:
        """If it cannot be told, its lease runs out."""
        with suppress(Lost):
            await self._link.call(self.address, tasks.end, self._token, within=_LEASE_SECONDS)

    async def _send(self, tree: PackedTree) -> Reply:
        with tree.archive.open("rb") as file:
            while True:
                piece = Chunk(tree.name, tree.digest, file.read(_PIECE_BYTES))
                answer = await self._ask(piece, None)
                if answer.refusal or not piece.data:
                    return answer

    async def _ask(self, request: Chunk | Renewal | GroupEnd, within: float | None) -> Reply:
        return _given(await self._link.call(self.address, tasks.ask, self._token, request, within=within))


def _given(answer: Reply | None) -> Reply:
    if answer is None:
        raise Lost("its nyx-orch process ended")
    return answer
