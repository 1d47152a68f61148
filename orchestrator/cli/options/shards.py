"""`--shard` and `--durations`."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import Struct

from nyx_orch.orchestrator.cli.options.common import gathered, option
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.report.printable import printable

if TYPE_CHECKING:
    from nyx_orch.orchestrator.spec.case import Case


class Sharding(Struct, frozen=True):
    # (I, N), or None for the whole run.
    shard: tuple[int, int] | None
    # Seconds by label, from an earlier run.
    durations: Mapping[str, float] | None

    def share(self, cases: Sequence[Case]) -> list[Case]:
        if self.shard is None:
            return list(cases)
        from nyx_orch.orchestrator.execute.schedule.groups import Groups
        from nyx_orch.orchestrator.execute.schedule.shards import shard_of_each

        number, count = self.shard
        shards = shard_of_each(
            [case.subject.label for case in cases], count, self.durations, Groups(cases).of
        )
        return [case for case in cases if shards[case.subject.label] == number]


def _sharding(shard: str | None, durations: Path | None) -> Sharding:
    if shard is None:
        if durations:
            raise click.UsageError("--durations balances shards, so it needs --shard I/N")
        return Sharding(None, None)
    found = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", shard)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter("write I/N with I from 1 to N, such as 1/3", param_hint="--shard")
    return Sharding((int(found[1]), int(found[2])), _durations(durations) if durations else None)


def _durations(report: Path) -> Mapping[str, float]:
    """Read at once, since this run's own report may take that file's place."""
    from nyx_orch.orchestrator.report.records import record

    try:
        return record.durations(report)
    except Refused as error:
        raise click.BadParameter(printable(str(error)), param_hint="--durations") from None


shard_options = gathered(
    "sharding",
    _sharding,
    option("--shard", metavar="I/N", help="Run only part I of N, counting from 1."),
    option(
        "--durations",
        type=click.Path(path_type=Path),
        metavar="REPORT",
        help="Balance shards by this earlier run.",
    ),
)
