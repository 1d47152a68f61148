"""`nyx-orch clean`: remove what dead runs left behind."""

import sys

import click

from nyx_orch.backends.docker.engine import Engine, find_engine
from nyx_orch.backends.errors import BackendUnavailable, SandboxError
from nyx_orch.backends.host.folders import sweep_dead_folders
from nyx_orch.env_builder.compose.engine import leftovers
from nyx_orch.orchestrator.cli.interrupts import Interrupts
from nyx_orch.orchestrator.report.printable import printable


@click.command()
def command() -> None:
    """Remove the containers, networks, volumes, images and folders of your runs that were killed.

    It leaves alone a run that is still going, an environment that was kept (see `env down`), and
    all that is anyone else's. Exits 3 if something could not be removed.
    """
    removed: list[str] = []
    failure = None
    with Interrupts():
        try:
            removed += leftovers.sweep(_engine_if_any())
        except SandboxError as error:
            failure = error
        removed += (f"folder {folder}" for folder in sweep_dead_folders())
    for thing in removed:
        click.echo(printable(f"removed {thing}"))
    if failure:
        click.echo(printable(f"Error: {failure}"), err=True)
        sys.exit(3)
    if not removed:
        click.echo("nothing to remove")


def _engine_if_any() -> Engine | None:
    try:
        engine = find_engine()
        engine.require_server()
    except BackendUnavailable as unavailable:
        click.echo(printable(f"Docker is left out: {unavailable.reason}"), err=True)
        return None
    return engine
