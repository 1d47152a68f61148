"""Split a run over several CI jobs. Each works the split out alone, and all come to the same one."""

import hashlib
import heapq
import math
import statistics
from collections.abc import Hashable, Mapping, Sequence

from nyx_orch.orchestrator.execute.schedule.groups import WORTH_A_COPY


def shard_of_each(
    labels: Sequence[str],
    count: int,
    durations: Mapping[str, float] | None = None,
    groups: Sequence[tuple[int, ...]] = (),
) -> dict[str, int]:
    """Shards count from 1. Without durations, a spec that is in no group always keeps its shard."""
    bundles = _bundles(labels, groups or [()] * len(labels), most=max(WORTH_A_COPY, len(labels) / count))
    if not durations:
        return {
            label: (_digest(parts[0][0]) + number) % count + 1
            for parts in bundles
            for number, part in enumerate(parts)
            for label in part
        }
    usual = statistics.median(durations.values())
    timed = [(sum(durations.get(each, usual) for each in part), part) for parts in bundles for part in parts]
    loads = [(0.0, shard) for shard in range(1, min(count, len(labels)) + 1)]
    shards: dict[str, int] = {}
    # The longest first, each onto the shard that has the least so far.
    for seconds, part in sorted(timed, key=lambda each: (-each[0], each[1])):
        load, shard = loads[0]
        shards |= dict.fromkeys(part, shard)
        heapq.heapreplace(loads, (load + max(seconds, 0.001), shard))
    return shards


def _bundles(labels: Sequence[str], groups: Sequence[tuple[int, ...]], most: float) -> list[list[list[str]]]:
    """The labels of each widest group, in as few parts as fit a shard. Narrower groups lie side by side."""
    firsts: dict[tuple[int, ...], str] = {}
    members: dict[Hashable, list[tuple[str, str]]] = {}
    for label, own in sorted(zip(labels, groups, strict=True)):
        members.setdefault(own[0] if own else label, []).append((firsts.setdefault(own, label), label))
    bundles = []
    for each in members.values():
        in_order, size = (
            [label for _, label in sorted(each)],
            math.ceil(len(each) / math.ceil(len(each) / most)),
        )
        bundles.append([in_order[start : start + size] for start in range(0, len(each), size)])
    return bundles


def _digest(label: str) -> int:
    return int.from_bytes(hashlib.sha256(label.encode(errors="replace")).digest()[:8])
