"""`nyx-orch diff`: list the verdicts that changed between two runs."""

import sys
from pathlib import Path

import click
import msgspec

from nyx_orch.orchestrator.cli.options.reports import format_option, out_option, refusing
from nyx_orch.orchestrator.report.document import SCHEMA_VERSION
from nyx_orch.orchestrator.report.formats.json_report import readable
from nyx_orch.orchestrator.report.outputs import DEFAULT_FOLDER
from nyx_orch.orchestrator.report.records import record
from nyx_orch.orchestrator.report.records.changes import change_lines, changes
from nyx_orch.orchestrator.report.terminal.streams import Stream

_RECORD = click.Path(path_type=Path, readable=False)


@click.command("diff")
@click.argument("before", type=_RECORD, required=False)
@click.argument("after", type=_RECORD, required=False)
@out_option
@format_option
def command(before: Path | None, after: Path | None, out: Path | None, stdout_format: str) -> None:
    """List the verdicts that changed between two runs.

    Each is a record, a JSON report, or a folder of records. AFTER defaults to the latest record, and
    BEFORE to the one before it. Like diff, it exits 0 if nothing changed, and 1 if something did.
    """
    stdout = Stream(sys.stdout)
    with refusing():
        if before is None:
            after, before = record.newest(out or DEFAULT_FOLDER, 2)
        after = after or record.newest(out or DEFAULT_FOLDER, 1)[0]
        found = list(changes(record.load(before), record.load(after)))
        if stdout_format == "json":
            document = {"schema_version": SCHEMA_VERSION, "changes": [each.as_json() for each in found]}
            stdout.write_all([readable(msgspec.json.encode(document)), b"\n"])
        else:
            stdout.show(change_lines(found))
            stdout.raise_if_lost()
    sys.exit(1 if found else 0)
