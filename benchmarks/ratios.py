"""Measure two things side by side, so that the machine's speed and load cancel out.

A benchmark is a module of this package with a `measure()` that yields `Ratio`s.
"""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

NYX_ORCH = str(Path(sys.executable).with_name("nyx-orch"))


class Unmeasurable(Exception):
    """This machine lacks something that the benchmark needs."""


@dataclass(frozen=True)
class Ratio:
    what: str
    beside: str
    ours: float
    theirs: float
    # The most that the ratio may be. None if it is only reported.
    limit: float | None = None
    unit: str = "s"

    @property
    def holds(self) -> bool:
        return self.limit is None or self.ours <= self.limit * self.theirs


def medians(*contenders: Callable[[], object], rounds: int, warm_up: bool = True) -> list[float]:
    """Median seconds of each. They take turns, so a busy moment hits them alike."""
    if warm_up:
        for contender in contenders:
            contender()
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for contender, taken in zip(contenders, times, strict=True):
            began = time.perf_counter()
            contender()
            taken.append(time.perf_counter() - began)
    return [statistics.median(taken) for taken in times]


def command(argv: Sequence[str | Path], cwd: Path | None = None) -> Callable[[], object]:
    """A contender that runs a program, which must succeed."""
    return lambda: subprocess.run(argv, cwd=cwd, check=True, stdout=subprocess.DEVNULL)


def table(ratios: Iterable[Ratio]) -> str:
    rows = ["| What | Beside | Measured | Ratio | Limit |", "|---|---|---|---|---|"]
    for ratio in ratios:
        measured = f"{_amount(ratio.ours, ratio.unit)} to {_amount(ratio.theirs, ratio.unit)}"
        quotient = f"{ratio.ours / ratio.theirs:.2f}" if ratio.theirs else ""
        limit = "" if ratio.limit is None else f"{ratio.limit:.3g}{'' if ratio.holds else ' (missed)'}"
        rows.append(f"| {ratio.what} | {ratio.beside} | {measured} | {quotient} | {limit} |")
    return "\n".join(rows)


def _amount(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        return f"{value * 1000:.3g} ms"
    return f"{value:.3g} {unit}" if value < 1000 else f"{value:,.0f} {unit}"
