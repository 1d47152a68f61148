"""Read results, of this run or an earlier one."""

from pathlib import Path

from nyx_orch.orchestrator.options import StrPath
from nyx_orch.orchestrator.report import text
from nyx_orch.orchestrator.report.document import Entry, Report
from nyx_orch.orchestrator.report.outputs import DEFAULT_FOLDER
from nyx_orch.orchestrator.report.printable import printable
from nyx_orch.orchestrator.report.records import record


def read_record(path: StrPath = DEFAULT_FOLDER) -> Report:
    """A run record, a JSON report, or the latest record in a folder. Raises `Refused`."""
    return record.load(Path(path))


def explain(result: Entry, *, verbose: bool = False) -> str:
    """What happened, the evidence and what to do, as `apply` prints it."""
    return printable(
        text.plain(text.explanation(result, text.Detail.STEPS if verbose else text.Detail.BRIEF))
    )
