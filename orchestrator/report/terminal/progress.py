"""Live progress on a terminal. Only this module imports rich."""

import time
from contextlib import suppress
from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from nyx_orch.orchestrator.report.printable import one_line, printable

_MOST_ROWS = 6


class Progress:
    """Callers take turns. The display's own thread only reads."""

    def __init__(self, file: TextIO, total: int) -> None:
        self._total = total
        self._done = 0
        self._unexpected = 0
        self._running: dict[int, tuple[str, float]] = {}
        self._note = ""
        self._began = time.monotonic()
        self._live = Live(
            console=Console(file=file, highlight=False),
            get_renderable=self._picture,
            transient=True,
            refresh_per_second=8,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def started(self, index: int, label: str) -> None:
        self._running[index] = (one_line(label), time.monotonic())

    def finished(self, index: int, ok: bool) -> None:
        self._running.pop(index, None)
        self._done += 1
        self._unexpected += not ok
        self._note = ""

    def note(self, text: str) -> None:
        self._note = one_line(text)

    def warn(self, text: str) -> None:
        with suppress(OSError):
            self._live.console.print(Text.assemble(("warning: ", "yellow"), printable(text)), soft_wrap=True)

    def stop(self) -> None:
        with suppress(OSError):
            self._live.stop()

    def _picture(self) -> RenderableType:
        now = time.monotonic()
        count = Text(f"{self._done}/{self._total}  {now - self._began:.0f} s")
        if self._unexpected:
            count.append(f"  {self._unexpected} not as expected", "red")
        bar = Table.grid(padding=(0, 1))
        bar.add_row(ProgressBar(total=self._total, completed=self._done, width=24), count)
        running = list(self._running.copy().values())
        rows = [f"  {label}  {now - since:.0f} s" for label, since in running[:_MOST_ROWS]]
        rows += [f"  and {len(running) - _MOST_ROWS} more"] if len(running) > _MOST_ROWS else []
        rows += [f"  {self._note}"] if self._note else []
        return Group(bar, *(Text(printable(row), "dim", no_wrap=True, overflow="ellipsis") for row in rows))
