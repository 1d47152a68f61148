"""`nyx-orch pin`: write a spec's undo down, so that it can be reviewed and needs no history."""

import sys
from itertools import groupby

import click

from nyx_orch.orchestrator.api import Overrides, select
from nyx_orch.orchestrator.api.pin import pin_spec, with_fix, with_history
from nyx_orch.orchestrator.cli.options.common import (
    backend_options,
    permission_options,
    selection_options,
    var_option,
)
from nyx_orch.orchestrator.cli.output import say
from nyx_orch.orchestrator.cli.session import load, open_session
from nyx_orch.orchestrator.options import BackendOptions
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.spec.selection import Selection


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(readable=False))
@click.option("--write", is_flag=True, help="Also replace the `baseline` in each spec.")
@click.option("--from", "old", metavar="REV", help="Look for the fix after this revision, which has the bug.")
@click.option("--commit", "commits", metavar="REV", multiple=True, help="The fix itself. May be repeated.")
@var_option
@selection_options
@backend_options
@permission_options
def command(
    *,
    paths: tuple[str, ...],
    write: bool,
    old: str | None,
    commits: tuple[str, ...],
    variables: dict[str, object],
    selection: Selection,
    backend_flags: BackendOptions,
    permissions: Permissions,
) -> None:
    """Write NAME.undo.patch beside each spec in PATHS: a small part of its fix, taken out of today's code.

    Exits 0 if every patch was written, 1 if a bug still fires, 2 if nothing ran, and 3 if no part of a
    fix could be shown to matter.
    """
    if old and commits:
        raise click.UsageError("--from and --commit exclude each other")
    with open_session(permissions, backend_flags) as session:
        cases = select(load(paths, permissions, Overrides(variables)), selection)
        jobs = session.plan(with_history(session, [with_fix(case, old, commits) for case in cases]))
        session.tell_warnings()
        codes = [
            pin_spec(session, list(own), write, lambda lines: say(None, lines, "text"))
            for _, own in groupby(jobs, lambda job: job.case.document)
        ]
    sys.exit(1 if 1 in codes else max(codes, default=0))
