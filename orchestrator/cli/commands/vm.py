"""`nyx-orch vm`: build and inspect the guest that the microVM backends boot."""

import json
import sys
from pathlib import Path

import click

from nyx_orch.backends.errors import BackendUnavailable, SandboxError
from nyx_orch.backends.vm.guest import BUILD, Guest, find_guest, guest_folder
from nyx_orch.orchestrator.cli.interrupts import Interrupts
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.report.printable import printable

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.group()
def command() -> None:
    """Build and inspect the guest of the microVM backends.

    It is kept in the cache, or in the folder that NYX_ORCH_GUEST names.
    """


@command.command()
@click.option("--package", "packages", multiple=True, metavar="NAME", help="Add a package, such as nodejs.")
@click.option("--image", metavar="IMAGE", help="Take the root from a container image that has python3.")
@click.option(
    "--root",
    type=click.Path(exists=True, path_type=Path),
    help="Take the root from a folder or a tar archive that has python3.",
)
@click.option("--kernel", type=_FILE, help="Boot this kernel, not the distribution's.")
@click.option("--initrd", type=_FILE, help="An initrd for --kernel, if its drivers are not built in.")
def build(
    packages: tuple[str, ...], image: str | None, root: Path | None, kernel: Path | None, initrd: Path | None
) -> None:
    """Make the guest's kernel, initrd and root image. This needs no privileges.

    With no options it takes them from this host's apt sources, and the guest runs Python, sh and bash.
    """
    from nyx_orch.backends.vm.build import recipe

    if sum(map(bool, (packages, image, root))) > 1:
        raise Refused("--package, --image and --root each say where the root comes from: give one of them")
    if initrd and not kernel:
        raise Refused("--initrd needs the --kernel that it belongs to")
    wanted = recipe.Recipe(packages=packages, image=image, root=root, kernel=kernel, initrd=initrd)
    try:
        with Interrupts():
            guest = recipe.build(wanted, guest_folder(), lambda step: click.echo(f"{step}...", err=True))
    except BackendUnavailable as lack:
        raise Refused(f"{lack.reason}: {lack.hint}") from lack
    except SandboxError as error:
        raise Refused(str(error)) from error
    _describe(guest)
    click.echo("\n`nyx-orch doctor` says which backends can boot it.")


@command.command()
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
def status(form: str) -> None:
    """Say which guest is built. Exits 1 if there is none, or it is damaged."""
    try:
        guest = find_guest()
        problems = [f"{fault}: {BUILD}" for fault in guest.damage()]
    except BackendUnavailable as lack:
        guest, problems = None, [f"{lack.reason}: {lack.hint}"]
    if form == "json":
        manifest = guest and json.loads(guest.manifest())
        click.echo(
            json.dumps({"folder": str(guest_folder()), "guest": manifest, "problems": problems}, indent=2)
        )
    else:
        if guest:
            _describe(guest)
        for problem in problems:
            click.echo(printable(problem))
    sys.exit(1 if problems else 0)


def _describe(guest: Guest) -> None:
    files = [guest.folder / name for name in guest.files]
    rows = {
        "folder": guest.folder,
        "root": guest.source,
        "kernel": guest.kernel or "none, so only libkrun can boot it",
        "built": f"{guest.built}, for {guest.architecture}",
        "files": ", ".join(
            f"{file.name} ({file.stat().st_size / 2**20:.0f} MiB)" for file in files if file.exists()
        ),
    }
    for name, value in rows.items():
        click.echo(f"{name:8}{printable(str(value))}")
