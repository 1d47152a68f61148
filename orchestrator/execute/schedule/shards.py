"""Split a run over several CI jobs. Each works the split out alone, and all come to the same one."""

import hashlib
import heapq
import statistics
from collections.abc import Mapping, Sequence


def shard_of_each(
    labels: Sequence[str], count: int, durations: Mapping[str, float] | None = None
) -> dict[str, int]:
    """Shards count from 1. Without durations a spec keeps its shard, whatever others come and go."""
    if not durations:
        return {label: _digest(label) % count + 1 for label in labels}
    usual = statistics.median(durations.values())
    loads = [(0.0, shard) for shard in range(1, min(count, len(labels)) + 1)]
    shards = {}
    # The longest first, each onto the shard that has the least so far.
    for label in sorted(labels, key=lambda label: (-durations.get(label, usual), label)):
        load, shards[label] = loads[0]
        heapq.heapreplace(loads, (load + max(durations.get(label, usual), 0.001), shards[label]))
    return shards


def _digest(label: str) -> int:
    return int.from_bytes(hashlib.sha256(label.encode(errors="replace")).digest()[:8])
