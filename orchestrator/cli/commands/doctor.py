"""`nyx-orch doctor`: which backends work here and why, and whether one keeps its promises."""

import json
import os
import shutil
import sys
import textwrap
from dataclasses import asdict

import click

from nyx_orch.backends.contract import Backend, Lane, Needs
from nyx_orch.backends.diagnosis import backend_state, lane_state
from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.selection import BACKENDS, Selector, fallback_order
from nyx_orch.orchestrator.cli.interrupts import Interrupts
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.report.printable import printable


@click.command()
@click.option(
    "--verify",
    "verified",
    type=click.Choice(list(BACKENDS)),
    metavar="BACKEND",
    help="Run the contract and containment checks on this backend. Exits 1 unless all pass.",
)
@click.option("--image", envvar="NYX_ORCH_IMAGE", metavar="IMAGE", help="The image to try docker with.")
@click.option("--refresh", is_flag=True, help="Boot the VM backends again, whatever they did before.")
@click.option("--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True)
def command(verified: str | None, image: str | None, refresh: bool, form: str) -> None:
    """Say which backends work here, and why."""
    if refresh:
        from nyx_orch.backends.vm.probe import forget_answers

        forget_answers()
    try:
        with Interrupts(), Selector(Needs(image=image)) as selector:
            if verified is None:
                _survey(selector, as_json=form == "json")
            elif not _verify(selector.require(verified), as_json=form == "json"):
                sys.exit(1)
    except (SandboxError, OSError) as error:
        raise Refused(str(error)) from error


def _survey(selector: Selector, *, as_json: bool) -> None:
    backends = {name: backend_state(selector, name) for name in BACKENDS}
    lanes = {lane: lane_state(selector, lane, backends) for lane in Lane}
    if as_json:
        lane_states = {lane: asdict(state) for lane, state in lanes.items()}
        _print_json(backends=[asdict(state) for state in backends.values()], lanes=lane_states)
        return
    click.echo("Backends")
    for state in backends.values():
        if state.available:
            _row(state.name, "works", state.isolation or "", "green")
        else:
            _row(state.name, "no", state.reason or "", "yellow")
    click.echo("\nLanes")
    for lane, choice in lanes.items():
        is_automatic = choice.backend not in (None, "docker")
        why = f"the first that works of {', '.join(fallback_order(lane))}" if is_automatic else choice.reason
        _row(lane, choice.backend or "none", why)
    if with_hints := [state for state in backends.values() if state.remedy]:
        stronger = {name for choice in lanes.values() for name in choice.stronger}
        for heading, wanted in (("To get a stronger one", True), ("To get the others", False)):
            if states := [state for state in with_hints if (state.name in stronger) == wanted]:
                click.echo(f"\n{heading}")
                for state in states:
                    _row(state.name, "", state.remedy or "")


def _verify(backend: Backend, *, as_json: bool) -> bool:
    from nyx_orch.backends.verify import verify

    if not as_json:
        click.echo(printable(f"{backend.name}: {backend.isolation}\n"))
    checks = []
    for check in verify(backend):
        checks.append(check)
        if not as_json:
            mark = _styled("ok    ", "green") if check.passed else _styled("FAILED", "red")
            click.echo(f"  {mark}  {printable(': '.join(filter(None, (check.claim, check.detail))))}")
    passed = sum(check.passed for check in checks)
    if as_json:
        _print_json(
            backend=backend.name,
            isolation=backend.isolation,
            ok=passed == len(checks),
            checks=[asdict(check) for check in checks],
        )
    else:
        click.echo(f"\n{passed} of {len(checks)} checks passed.")
    return passed == len(checks)


def _print_json(**document: object) -> None:
    click.echo(json.dumps({"schema_version": 1, **document}, indent=2))


def _row(name: str, state: str, text: str, colour: str | None = None) -> None:
    state = state and f"{state:{7 if colour else 13}}"
    indent = 15 + len(state)
    lines = [printable(text)]
    if sys.stdout.isatty():
        width = max(30, shutil.get_terminal_size().columns - indent)
        lines = textwrap.wrap(lines[0], width, break_long_words=False, break_on_hyphens=False)
    click.echo(f"  {name:13}{_styled(state, colour)}" + f"\n{'':{indent}}".join(lines))


def _styled(text: str, colour: str | None) -> str:
    return click.style(text, fg=colour) if colour and not os.environ.get("NO_COLOR") else text
