"""`nyx-orch validate`: check specs without running them."""

import click

from nyx_orch.orchestrator.cli.interrupts import Interrupts
from nyx_orch.orchestrator.cli.options.common import paths_argument, permission_options, var_option
from nyx_orch.orchestrator.cli.session import load, overrides
from nyx_orch.orchestrator.permissions import Permissions


@click.command()
@paths_argument
@var_option
@permission_options
def command(*, paths: tuple[str, ...], variables: dict[str, str], permissions: Permissions) -> None:
    """Check the specs in PATHS (files, folders or -), and what they ask for. Nothing runs.

    It needs no backend and no Docker. `plan` also checks what depends on this host.
    """
    with Interrupts():
        cases = load(paths, permissions, overrides(variables))
    count = len({case.document for case in cases})
    click.echo("1 spec is valid" if count == 1 else f"{count} specs are valid")
