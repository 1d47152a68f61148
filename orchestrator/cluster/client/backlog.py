"""The cases that wait for a worker, and which worker may take which."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field

from nyx_orch.backends.contract import Lane
from nyx_orch.orchestrator.execute.schedule.groups import WORTH_A_COPY
from nyx_orch.orchestrator.spec.case import Case


@dataclass(eq=False)
class Ticket:
    index: int
    case: Case
    # The widest group that it is in, and the one in which it waits its turn.
    group: int | None = None
    turn: int | None = None
    # While it only waits out `settle`, it takes no slot.
    is_aside: bool = False
    # The names of the workers that were lost while they ran it.
    lost_on: list[str] = field(default_factory=list)
    # What each worker that would not run it said, by address.
    refusals: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def step_aside(self) -> Iterator[None]:
        self.is_aside = True
        try:
            yield
        finally:
            self.is_aside = False


@dataclass(frozen=True)
class _QueueKey:
    """What decides who may take a ticket. There are few kinds, so no search walks all tickets."""

    lane: Lane
    refused_by: frozenset[str]
    is_suspect: bool
    group: int | None
    turn: int | None


class Backlog:
    def __init__(self) -> None:
        self._queues: dict[_QueueKey, deque[Ticket]] = {}
        # The addresses of the workers that have opened what each group shares.
        self._holders: defaultdict[tuple[Lane, int | None], set[str]] = defaultdict(set)
        self._waiting: Counter[tuple[Lane, int | None]] = Counter()

    def __bool__(self) -> bool:
        return any(self._queues.values())

    def add(self, ticket: Ticket) -> None:
        kind = _QueueKey(
            ticket.case.lane, frozenset(ticket.refusals), bool(ticket.lost_on), ticket.group, ticket.turn
        )
        self._waiting[kind.lane, kind.group] += 1
        self._queues.setdefault(kind, deque()).append(ticket)

    def take(self, lane: Lane, address: str, held: Sequence[Ticket], present: Set[str]) -> Ticket | None:
        """The earliest that this worker may run beside those `held`, of its own groups if there is one.

        A case that was on a lost worker may be what killed it. No worker gets two such suspects at
        once, so one that kills every worker does not take the same bystander with it each time.
        """
        has_suspect = any(each.lost_on for each in held)
        busy = {each.turn for each in held if not each.is_aside} - {None}

        def holders(kind: _QueueKey) -> Set[str]:
            return (
                set() if kind.group is None else self._holders[lane, kind.group] & present - kind.refused_by
            )

        kinds = [
            kind
            for kind in self._queues
            if kind.lane is lane
            and address not in kind.refused_by
            and not (kind.is_suspect and has_suspect)
            and kind.turn not in busy
            and (
                address in holders(kind)
                or self._waiting[lane, kind.group] >= WORTH_A_COPY * len(holders(kind))
            )
        ]
        if not kinds:
            return None
        kind = min(kinds, key=lambda kind: (address not in holders(kind), self._queues[kind][0].index))
        self._holders[lane, kind.group].add(address)
        self._waiting[lane, kind.group] -= 1
        return self._queues[kind].popleft() if len(self._queues[kind]) > 1 else self._queues.pop(kind)[0]

    def stranded(self, addresses: Mapping[Lane, Set[str]]) -> Iterator[Ticket]:
        """Take out all of these lanes that none of the lane's workers can run."""
        for kind in list(self._queues):
            if kind.lane in addresses and addresses[kind.lane] <= kind.refused_by:
                yield from self._queues.pop(kind)
