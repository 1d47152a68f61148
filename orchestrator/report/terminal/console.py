"""What a run prints: progress and warnings on stderr, results on stdout."""

import logging
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nyx_orch.backends.log import log
from nyx_orch.orchestrator.errors import why
from nyx_orch.orchestrator.report import text
from nyx_orch.orchestrator.report.document import Report, Stored
from nyx_orch.orchestrator.report.grid import grid_lines
from nyx_orch.orchestrator.report.outputs import Outputs
from nyx_orch.orchestrator.report.terminal.streams import Stream

if TYPE_CHECKING:
    from nyx_orch.orchestrator.report.terminal.progress import Progress

# More than this would bury the summary. `-v` and `show` give the rest.
_MOST_EXPLAINED = 20
_MOST_UNFINISHED = 20


class Terminal:
    """Not thread-safe. `stored` is the caller's own list, in which results replace unfinished entries."""

    def __init__(self, outputs: Outputs, stored: Sequence[Stored]) -> None:
        self.stdout, self._stderr = Stream(sys.stdout), Stream(sys.stderr)
        self._results = self._stderr if outputs.stdout_taken else self.stdout
        self._outputs = outputs
        self._stored = stored
        self._labels = text.label_width(each.brief for each in stored)
        self._listed = 0
        self._progress: Progress | None = None

    def begin(self) -> None:
        # Lines of the log would tear the live display.
        if self._stderr.is_capable and self._stderr.file and not log.isEnabledFor(logging.DEBUG):
            from nyx_orch.orchestrator.report.terminal.progress import Progress

            self._progress = Progress(self._stderr.file, len(self._stored))

    def started(self, index: int) -> None:
        if self._progress:
            self._progress.started(index, self._stored[index].brief.label)

    def finished(self, index: int) -> None:
        if self._progress:
            self._progress.finished(index, self._stored[index].brief.ok)
            return
        # A line waits for those before it, so that two logs of one suite can be compared.
        ready = self._listed
        while ready < len(self._stored) and self._stored[ready].brief.standing != "unfinished":
            ready += 1
        self._list(ready)

    def note(self, message: str) -> None:
        if self._progress:
            self._progress.note(message)
        else:
            self._stderr.show([[(message, "dim")]])

    def warn(self, message: str) -> None:
        if self._progress:
            self._progress.warn(message)
        else:
            self._stderr.show([[("warning: ", "yellow"), (message, "")]])

    def error(self, message: str) -> None:
        self._stderr.show([[("error: ", "red"), (message, "")]])

    def end_progress(self) -> None:
        if self._progress:
            self._progress.stop()
            self._progress = None

    def conclude(self, report: Report, hint: str = "") -> list[str]:
        """Print the rest of the results and the summary. Returns a message if that could not be done."""
        self._list(len(self._stored))
        if self._outputs.verbose or not self._outputs.stdout_taken:
            self._explain()
        self._results.show(grid_lines(report.briefs(), self._results.width))
        self._results.show([[], *text.summary_lines(report), *([[(hint, "dim")]] if hint else [])])
        try:
            self.stdout.raise_if_lost()
        except OSError as error:
            if self._results is self.stdout:
                return [f"cannot write the results to standard output: {why(error)}"]
        return []

    def _list(self, until: int) -> None:
        if until == self._listed:
            return
        entries = [each.brief for each in self._stored[self._listed : until]]
        self._listed = until
        unfinished = sum(entry.standing == "unfinished" for entry in entries)
        if unfinished > _MOST_UNFINISHED and not self._outputs.verbose:
            entries = [entry for entry in entries if entry.standing != "unfinished"]
        width = self._results.width
        self._results.show(text.result_line(entry, self._labels, width) for entry in entries)

    def _explain(self) -> None:
        if self._outputs.verbose:
            for each in self._stored:
                self._results.show([[], *text.explanation(each.load(), text.Detail.STEPS)])
            return
        for each in self._stored if self._outputs.shows_proofs else ():
            if each.brief.standing == "passed":
                self._results.show([[], *text.explanation(each.load(), text.Detail.BRIEF, with_passes=False)])
        wanted = [each for each in self._stored if each.brief.standing in ("failed", "undecided")]
        for each in wanted[:_MOST_EXPLAINED]:
            self._results.show([[], *text.explanation(each.load(), text.Detail.BRIEF)])
        if len(wanted) > _MOST_EXPLAINED:
            self._results.show([[], [(f"-v explains the other {len(wanted) - _MOST_EXPLAINED} too.", "dim")]])
