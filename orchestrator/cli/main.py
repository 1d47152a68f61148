"""The `nyx-orch` command. Each subcommand is imported only when it is used, to keep the start quick."""

import importlib
import sys

import click

from nyx_orch.orchestrator.cli.memory import lasting_objects
from nyx_orch.orchestrator.version import VERSION

# name: summary. The module of that name in `commands` holds a click command called `command`.
COMMANDS = {
    "prove": "Show that the tests of a fix commit would notice its loss.",
    "apply": "Run specs and give their verdicts.",
    "validate": "Check specs without running them.",
    "plan": "Show what would run, where, and with which permissions.",
    "init": "Write a first spec that runs at once.",
    "draft": "Make a Chain of a curl command, a raw request or a HAR file.",
    "exec": "Run a command inside the sandbox that a spec would get.",
    "env": "Render, start and inspect a chain's environment.",
    "pin": "Write a spec's undo as a patch, which needs no history.",
    "bisect": "Find the commit that fixed a bug, or brought it.",
    "show": "Explain a result of an earlier run.",
    "diff": "List the verdicts that changed between two runs.",
    "report": "Make reports from run records, or merge them.",
    "doctor": "Say which backends work here, and why.",
    "vm": "Build and inspect the guest of the microVM backends.",
    "clean": "Remove what dead runs left behind.",
    "schema": "Print a JSON Schema, for editors and other tools.",
}


def _start_log(_ctx: click.Context, _option: click.Parameter, debug: bool) -> None:
    from nyx_orch.orchestrator.cli.failure import start_log

    start_log(debug)


_DEBUG = click.Option(
    ["--debug"],
    is_flag=True,
    envvar="NYX_ORCH_DEBUG",
    expose_value=False,
    callback=_start_log,
    help="Log what nyx-orch does, on stderr.",
)


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        with lasting_objects():
            command: click.Command = importlib.import_module(f"{__package__}.commands.{cmd_name}").command
        command.short_help = COMMANDS[cmd_name]
        for each in (command, *getattr(command, "commands", {}).values()):
            if _DEBUG not in each.params:
                each.params.append(_DEBUG)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            # click would exit 1, which means an unexpected verdict.
            sys.exit(130)
        except (click.exceptions.Exit, click.ClickException, BrokenPipeError):
            raise
        except Exception as error:
            from nyx_orch.orchestrator.cli.failure import explain_failure

            sys.exit(explain_failure(error))

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=LazyGroup, params=[_DEBUG], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="nyx-orch", message="%(prog)s %(version)s")
def main() -> None:
    """Replay a security finding in a sandbox: is it real, is it fixed, will it stay fixed?"""
