"""`nyx-orch report`: make reports from run records, or merge them."""

import sys
from pathlib import Path

import click

from nyx_orch.orchestrator.cli.options.reports import ReportingCommand, format_options, refusing
from nyx_orch.orchestrator.report import destinations
from nyx_orch.orchestrator.report.outputs import DEFAULT_FOLDER, Outputs
from nyx_orch.orchestrator.report.records import record
from nyx_orch.orchestrator.report.records.merge import merge
from nyx_orch.orchestrator.report.terminal.console import Terminal


@click.command("report", cls=ReportingCommand)
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path, readable=False), metavar="[RECORD]...")
@click.option(
    "--partial",
    is_flag=True,
    envvar="NYX_ORCH_PARTIAL",
    help="Report although shards are missing. The exit code is then never 0.",
)
@format_options
def command(paths: tuple[Path, ...], partial: bool, outputs: Outputs) -> None:
    """Make reports from run records, or merge several into one.

    RECORD is a record, a JSON report, or a folder of records, which stands for its latest. The default is
    the latest record. The exit code is the one `apply` would give for these results.
    """
    with refusing():
        # In `--json shard-*.json`, the first shard was meant as an input.
        shards = [each.path for each in outputs.destinations if not partial and record.is_shard(each.path)]
        targets = destinations.prepare(outputs, inputs=[*paths, *shards])
        paths = paths or (record.newest(outputs.out or DEFAULT_FOLDER, 1)[0],)
        report = merge([(path, record.load(path)) for path in paths], partial=partial)
    terminal = Terminal(outputs, report.stored)
    for warning in report.invocation.warnings:
        terminal.warn(warning)
    failures = destinations.deliver(report, targets, terminal.stdout)
    failures += terminal.conclude(report)
    for failure in failures:
        terminal.error(failure)
    sys.exit(report.summary().exit_code or (3 if failures else 0))
