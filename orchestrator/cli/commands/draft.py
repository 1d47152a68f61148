"""`nyx-orch draft`: make a Chain of recorded requests."""

from typing import BinaryIO

import click

from nyx_orch.orchestrator.api.draft import draft
from nyx_orch.orchestrator.cli.output import tell


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option("--payload", metavar="TEXT", help="The recorded input that shows the bug.")
@click.option("--host", "hosts", metavar="HOST", multiple=True, help="Take only the requests to this host.")
def command(*, file: BinaryIO, payload: str | None, hosts: tuple[str, ...]) -> None:
    """Print a Chain with a step for each request in FILE (or -). Nothing is sent or run.

    FILE holds curl commands, HTTP requests as Burp or ZAP saves them, or a HAR. What you must still
    decide is marked, and the spec does not run until you have.
    """
    spec, notes = draft(file, file.name, hosts, payload)
    click.echo(spec, nl=False)
    for note in notes:
        tell(f"{file.name}: {note}")
