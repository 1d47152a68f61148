"""Make one report of several, and refuse to if the whole would not be the truth."""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.report.document import Report
from nyx_orch.orchestrator.report.entries import entry_id

_DIGEST_KIND = "ids-sha256:"

Source = tuple[Path, Report]


def suite_digest(labels: Iterable[str]) -> str:
    """Names a set of specs, in a way that can be checked against the results of its shards."""
    return _digest(map(entry_id, labels))


def merge(sources: Sequence[Source], *, partial: bool = False) -> Report:
    """With `partial`, missing shards mark the report as not complete instead of raising `Refused`."""
    missing = _missing_shards(sources)
    _refuse_doubled_specs(sources)
    gap = missing or _missing_specs(sources)
    if gap and not partial:
        raise Refused(f"{gap}; --partial reports on the rest")
    runs = sorted((report.invocation for _, report in sources), key=lambda run: (run.started, run.id))
    stops = [run.stopped for run in runs] + [gap]
    stored = [each for _, report in sources for each in report.stored]
    invocation = msgspec.structs.replace(
        runs[0],
        duration=max(run.duration for run in runs),
        stopped="; ".join(dict.fromkeys(stop for stop in stops if stop)) or None,
        selection="; ".join(sorted({run.selection for run in runs} - {""})),
        warnings=tuple(dict.fromkeys(warning for run in runs for warning in run.warnings)),
    )
    if len(sources) > 1:
        suite = invocation.suite if invocation.shard else ""
        invocation = msgspec.structs.replace(invocation, shard=None, suite=suite)
        # The same order however the specs were dealt out, and the shards named.
        stored.sort(key=lambda each: (each.brief.path.split("/"), each.brief.line, each.brief.label))
    return Report(invocation, stored)


def _missing_shards(sources: Sequence[Source]) -> str:
    """Raises if the shards do not belong together."""
    shards = [(path, run.shard, run.suite) for path, report in sources if (run := report.invocation).shard]
    if not shards:
        return ""
    first, first_shard, first_suite = shards[0]
    seen: dict[int, Path] = {}
    for path, report in sources:
        shard = report.invocation.shard
        if shard is None:
            raise Refused(f"{first} is a shard and {path} is not; merge the shards first")
        if shard.count != first_shard.count:
            raise Refused(f"{first} is one of {first_shard.count} shards, but {path} one of {shard.count}")
        if report.invocation.suite != first_suite:
            raise Refused(
                f"{first} and {path} are shards of different suites;"
                " give every shard the same revision, paths and filters"
            )
        if shard.index in seen:
            raise Refused(f"shard {shard.index}/{shard.count} is there twice: {seen[shard.index]}, {path}")
        seen[shard.index] = path
    count = first_shard.count
    absent = [f"{index}/{count}" for index in range(1, min(count, len(seen) + 10) + 1) if index not in seen]
    if len(absent) == 1:
        return f"shard {absent[0]} is missing"
    more = " and more" if len(absent) + len(seen) < count else ""
    return f"shards {', '.join(absent)}{more} are missing" if absent else ""


def _refuse_doubled_specs(sources: Sequence[Source]) -> None:
    holders: dict[str, Path] = {}
    for path, entry in ((path, entry) for path, report in sources for entry in report.briefs()):
        if entry.id in holders:
            raise Refused(
                f"{entry.label} has more than one result, in {holders[entry.id]} and {path};"
                " `nyx-orch diff` compares two runs of the same specs"
            )
        holders[entry.id] = path


def _missing_specs(sources: Sequence[Source]) -> str:
    """Shards that were balanced by different durations can all be there, and still leave specs out."""
    run = sources[0][1].invocation
    if run.shard is None or not run.suite.startswith(_DIGEST_KIND):
        return ""
    if run.suite == _digest(entry.id for _, report in sources for entry in report.briefs()):
        return ""
    return "some specs of the suite are in no shard, as happens when shards are balanced by different reports"


def _digest(ids: Iterable[str]) -> str:
    return _DIGEST_KIND + hashlib.sha256(" ".join(sorted(ids)).encode()).hexdigest()
