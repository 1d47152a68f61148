"""`nyx-orch validate`: check specs without running them."""

import click

from nyx_orch.orchestrator.cli.interrupts import Interrupts
from nyx_orch.orchestrator.cli.memory import lasting_objects
from nyx_orch.orchestrator.cli.options.common import paths_argument, permission_options, var_option
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.spec.read.cases import Overrides
from nyx_orch.orchestrator.spec.read.loader import load_specs


@click.command()
@paths_argument
@var_option
@permission_options
def command(*, paths: tuple[str, ...], variables: dict[str, object], permissions: Permissions) -> None:
    """Check the specs in PATHS (files, folders or -), and what they ask for. Nothing runs.

    It needs no backend and no Docker. `plan` also checks what depends on this host.
    """
    # What `api.load` calls. The API would also import all that runs specs.
    with Interrupts(), lasting_objects():
        cases = load_specs(paths, permissions, Overrides(variables)).cases
    count = len({case.document for case in cases})
    click.echo("1 spec is valid" if count == 1 else f"{count} specs are valid")
