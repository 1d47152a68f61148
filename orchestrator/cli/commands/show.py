"""`nyx-orch show`: explain a result of an earlier run."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

from nyx_orch.orchestrator.cli.options.reports import format_option, out_option, refusing
from nyx_orch.orchestrator.report import text
from nyx_orch.orchestrator.report.document import Report, Stored
from nyx_orch.orchestrator.report.formats import json_report
from nyx_orch.orchestrator.report.grid import grid_lines
from nyx_orch.orchestrator.report.outputs import DEFAULT_FOLDER
from nyx_orch.orchestrator.report.printable import Line
from nyx_orch.orchestrator.report.records import record
from nyx_orch.orchestrator.report.records.lookup import part_of, results_named
from nyx_orch.orchestrator.report.terminal.streams import Stream


@click.command("show")
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option(
    "--record",
    "source",
    type=click.Path(path_type=Path, readable=False),
    envvar="NYX_ORCH_RECORD",
    metavar="FILE",
    help="A record or a JSON report.  [default: the latest record]",
)
@click.option("--full", is_flag=True, envvar="NYX_ORCH_FULL", help="Add headers, and shorten nothing.")
@out_option
@format_option
def command(
    names: tuple[str, ...], source: Path | None, full: bool, out: Path | None, stdout_format: str
) -> None:
    """Explain results of an earlier run, step by step.

    NAME is a spec's name, its label with the matrix, its file, its finding's id, or a pattern such as
    'sql-*'. With none, list the whole run and explain what was not as expected.
    """
    if source is None and names and names[0].endswith((".json", ".jsonl")) and _is_record(Path(names[0])):
        source, names = Path(names[0]), names[1:]
    stdout = Stream(sys.stdout)
    with refusing():
        report = record.load(source or record.newest(out or DEFAULT_FOLDER, 1)[0])
        chosen = results_named(report, names)
        if stdout_format == "json":
            stdout.write_all(json_report.render(part_of(report, chosen, names) if names else report))
            return
        detail = text.Detail.FULL if full else text.Detail.STEPS
        for lines in _explained(chosen, detail) if names else _overview(report, detail, stdout.width):
            stdout.show(lines)
        stdout.show(grid_lines((each.brief for each in chosen), stdout.width))
        stdout.raise_if_lost()


def _is_record(path: Path) -> bool:
    """Specs can be JSON too, and a spec's file is a name."""
    try:
        with path.open("rb") as file:
            return b"apiVersion" not in file.read(200)
    except OSError:
        return True


def _explained(chosen: list[Stored], detail: text.Detail) -> Iterator[list[Line]]:
    for place, each in enumerate(chosen):
        gap: list[Line] = [[]] if place else []
        yield [*gap, *text.explanation(each.load(), detail)]


def _overview(report: Report, detail: text.Detail, width: int | None) -> Iterator[list[Line]]:
    labels = text.label_width(report.briefs())
    yield [text.result_line(entry, labels, width) for entry in report.briefs()]
    for each in report.stored:
        if each.brief.standing in ("failed", "undecided") or len(report.stored) == 1:
            yield [[], *text.explanation(each.load(), detail)]
    yield [*grid_lines(report.briefs(), width), [], *text.summary_lines(report)]
