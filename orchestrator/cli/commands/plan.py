"""`nyx-orch plan`: what would run, where, and with which permissions."""

import click

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.api import Overrides
from nyx_orch.orchestrator.api.preview import preview
from nyx_orch.orchestrator.cli.options.common import (
    against_option,
    backend_options,
    paths_argument,
    permission_options,
    selection_options,
    var_option,
)
from nyx_orch.orchestrator.cli.options.reports import format_option
from nyx_orch.orchestrator.cli.output import say
from nyx_orch.orchestrator.cli.session import open_session
from nyx_orch.orchestrator.options import BackendOptions
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.report.terminal.plan import plan_lines
from nyx_orch.orchestrator.spec.selection import Selection


@click.command()
@paths_argument
@var_option
@selection_options
@against_option
@backend_options
@permission_options
@format_option
def command(
    *,
    paths: tuple[str, ...],
    variables: dict[str, object],
    selection: Selection,
    against: str | None,
    backend_flags: BackendOptions,
    permissions: Permissions,
    stdout_format: str,
) -> None:
    """Show what `apply` would run for PATHS, on which backend, and the permissions that it needs.

    No harness, step or service is started, and nothing is installed. A missing permission is listed,
    and is no error. Exits 2 if a spec is invalid.
    """
    with open_session(replace(permissions, install=False), backend_flags) as session:
        document = preview(session, paths, Overrides(variables, against), selection, permissions)
        session.tell_warnings()
    say(document, plan_lines(document), stdout_format)
