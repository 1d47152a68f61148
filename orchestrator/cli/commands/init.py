"""`nyx-orch init`: write a first spec that runs at once."""

import shlex
from pathlib import Path

import click

from nyx_orch.orchestrator.report.printable import printable
from nyx_orch.orchestrator.spec.starters import KINDS, write_starter


@click.command()
@click.argument("path", default=".", type=click.Path(path_type=Path, readable=False))
@click.option(
    "--kind",
    type=click.Choice(KINDS, case_sensitive=False),
    default="harness",
    show_default=True,
    help="A harness calls code. A chain walks steps against services.",
)
def command(*, path: Path, kind: str) -> None:
    """Write a commented spec, and beside it the schema for your editor. Nothing is overwritten.

    PATH is the .yaml file to write, or a folder for it. The default is the current folder.
    """
    spec = write_starter(path, kind)
    typed = shlex.quote(f"./{spec}" if str(spec).startswith("-") else str(spec))
    click.echo(printable(f"Wrote {spec}. Run it with: nyx-orch apply {typed}"))
