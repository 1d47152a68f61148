"""The cases that wait for a worker, and which worker may take which."""

from collections import deque
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field

from nyx_orch.backends.contract import Lane
from nyx_orch.orchestrator.spec.model import Case


@dataclass(eq=False)
class Ticket:
    index: int
    case: Case
    # The names of the workers that were lost while they ran it.
    lost_on: list[str] = field(default_factory=list)
    # What each worker that would not run it said, by address.
    refusals: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _QueueKey:
    """What decides who may take a ticket. There are few kinds, so no search walks all tickets."""

    lane: Lane
    refused_by: frozenset[str]
    is_suspect: bool


class Backlog:
    def __init__(self) -> None:
        self._queues: dict[_QueueKey, deque[Ticket]] = {}

    def __bool__(self) -> bool:
        return any(self._queues.values())

    def add(self, ticket: Ticket) -> None:
        kind = _QueueKey(ticket.case.lane, frozenset(ticket.refusals), bool(ticket.lost_on))
        self._queues.setdefault(kind, deque()).append(ticket)

    def take(self, lane: Lane, address: str, has_suspect: bool) -> Ticket | None:
        """The earliest that this worker may run.

        A case that was on a lost worker may be what killed it. No worker gets two such suspects at
        once, so one that kills every worker does not take the same bystander with it each time.
        """
        queues = [
            queue
            for kind, queue in self._queues.items()
            if queue
            and kind.lane is lane
            and address not in kind.refused_by
            and not (kind.is_suspect and has_suspect)
        ]
        return min(queues, key=lambda queue: queue[0].index).popleft() if queues else None

    def stranded(self, addresses: Mapping[Lane, Set[str]]) -> Iterator[Ticket]:
        """Take out all of these lanes that none of the lane's workers can run."""
        for kind in list(self._queues):
            if kind.lane in addresses and addresses[kind.lane] <= kind.refused_by:
                yield from self._queues.pop(kind)
