"""Keep the cases that share a resource together, and notice when the last of them is done."""

import threading
from collections import Counter
from collections.abc import Hashable, Sequence

from nyx_orch.orchestrator.execute.resources.groups import group_keys, shared_environment_key
from nyx_orch.orchestrator.spec.case import Case

# Opening a resource once more, on another shard or worker, pays only for this many cases.
WORTH_A_COPY = 16


class Groups:
    """Cases and groups are known by their numbers."""

    def __init__(self, cases: Sequence[Case]) -> None:
        numbers: dict[Hashable, int] = {}
        self.of = [tuple(numbers.setdefault(key, len(numbers)) for key in group_keys(case)) for case in cases]
        self.keys = list(numbers)
        # The group in which a case has to wait its turn, if any.
        self.turns = [numbers.get(shared_environment_key(case)) for case in cases]
        self._cases = cases
        self._left = Counter(number for each in self.of for number in each)
        self._lock = threading.Lock()

    def in_order(self) -> list[int]:
        """Each group stands where its first case does. On one environment, so does each baseline."""
        firsts: dict[Hashable, int] = {}

        def rank(index: int) -> list[int]:
            keys: list[Hashable] = [*self.of[index]]
            if self.turns[index] is not None and (baseline := self._cases[index].baseline):
                keys.append((str(baseline.git), baseline.undo, baseline.target.environment))
            return [*(firsts.setdefault(tuple(keys[: n + 1]), index) for n in range(len(keys))), index]

        return sorted(range(len(self.of)), key=rank)

    def finish(self, index: int) -> list[int]:
        """The groups that end with this case, the narrowest first."""
        with self._lock:
            self._left.subtract(self.of[index])
            return [number for number in reversed(self.of[index]) if not self._left[number]]
