"""`nyx-orch init`: write a first spec that runs at once."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

import click

from nyx_orch.orchestrator.cli.init_templates import KINDS, starter
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.permissions import Permissions, work_tree
from nyx_orch.orchestrator.report.printable import printable
from nyx_orch.orchestrator.spec.parse.schema import schema_text

_SCHEMA = "nyx-orch.schema.json"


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
    is_file = path.suffix.lower() in (".yaml", ".yml") and not os.path.isdir(path)
    spec = path if is_file else path / f"{kind}.yaml"
    try:
        workspace = _workspace(Path(os.path.realpath(spec.parent)))
        if os.path.lexists(spec):
            raise Refused(f"{spec} exists already; name another file: nyx-orch init NAME.yaml")
        spec.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            _create(spec.with_name(_SCHEMA), schema_text("spec"))
        name = re.sub("[^A-Za-z0-9]+", "-", spec.stem).strip("-")[:60] or kind
        _create(
            spec,
            starter(
                kind,
                name=f'"{name}"' if name[0].isdigit() else name,
                workspace=workspace,
                schema=f"./{_SCHEMA}",
            ),
        )
    except OSError as error:
        raise Refused(f"cannot write {error.filename or spec}: {error.strerror}") from None
    typed = shlex.quote(f"./{spec}" if str(spec).startswith("-") else str(spec))
    click.echo(printable(f"Wrote {spec}. Run it with: nyx-orch apply {typed}"))


def _workspace(folder: Path) -> str:
    """The top of the project: a new folder of specs holds no code, and no history for a baseline."""
    here = Path.cwd()
    permissions = Permissions(current_folder=here)
    for top in (work_tree(folder), here, folder):
        if top and folder.is_relative_to(top) and permissions.may_read(top, folder):
            return os.path.relpath(top, folder)
    raise Refused(f"a spec may not read {folder}; name a project's folder: nyx-orch init FOLDER")


def _create(path: Path, text: str) -> None:
    file = path.open("x", encoding="utf-8")
    try:
        with file:
            file.write(text)
    except BaseException:
        # Half a file would stand in the way of the next try.
        path.unlink()
        raise
