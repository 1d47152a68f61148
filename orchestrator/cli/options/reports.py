"""The options that say where results go."""

import functools
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from nyx_orch.orchestrator.cli.options.common import Command, Decorator, option
from nyx_orch.orchestrator.errors import Refused, why
from nyx_orch.orchestrator.report import destinations
from nyx_orch.orchestrator.report.outputs import (
    DEFAULT_FOLDER,
    DEFAULT_KEEP,
    FORMATS,
    STDOUT,
    Destination,
    Outputs,
)


@contextmanager
def refusing() -> Iterator[None]:
    """For commands that read records and print."""
    try:
        yield
    except OSError as error:
        raise Refused(f"cannot write to standard output: {why(error)}") from error


format_option = option(
    "--format",
    "stdout_format",
    type=click.Choice(["text", "json"]),
    default="text",
    help="What to print on stdout. With json, all else goes to stderr.",
)
out_option = option(
    "--out",
    type=click.Path(path_type=Path, readable=False),
    metavar="DIR",
    help=f"The folder of run records.  [default: {DEFAULT_FOLDER}]",
)
_keep_option = option(
    "--keep",
    type=click.IntRange(min=0),
    default=DEFAULT_KEEP,
    metavar="N",
    help=f"How many records to keep; 0 writes none.  [default: {DEFAULT_KEEP}]",
)
_verbose_option = option("--verbose", "-v", is_flag=True, help="Explain every result, step by step.")


def _file_option(name: str) -> Decorator:
    return option(
        f"--{name}",
        f"{name}_file",
        type=click.Path(readable=False, allow_dash=True),
        help=f"Write a report in {FORMATS[name]}.",
        metavar="FILE",
    )


def report_options(command: Command) -> Command:
    """For a command that runs specs. It gets one keyword argument, `outputs`."""
    return _with_outputs(command, out_option, _keep_option)


def format_options(command: Command) -> Command:
    """As `report_options`, for a command that keeps no record."""
    return _with_outputs(command, out_option)


class ReportingCommand(click.Command):
    """Empties the earlier reports also when the command line is wrong, so that no old pass stays."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, list(args))
        except click.UsageError:
            if not ctx.resilient_parsing:
                lenient = self.make_context(None, args, resilient_parsing=True, ignore_unknown_options=True)
                _empty_reports(lenient)
            raise

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except click.UsageError:
            _empty_reports(ctx)
            raise


def _empty_reports(ctx: click.Context) -> None:
    params = ctx.params
    files = [each for each in _destinations(params) if os.path.isfile(each.path)]
    outputs = Outputs(destinations=tuple(files), writable=params.get("allow_write") or ())
    with suppress(Refused):
        destinations.prepare(outputs, inputs=params.get("paths") or ctx.args)


def _destinations(params: Mapping[str, Any]) -> Iterator[Destination]:
    for name in FORMATS:
        if isinstance(path := params.get(f"{name}_file"), str):
            yield Destination(name, STDOUT if path == "/dev/stdout" else path)


def _with_outputs(command: Command, *record_options: Decorator) -> Command:
    @functools.wraps(command)
    def collected(*args: Any, stdout_format: str, verbose: bool, out: Path | None, **others: Any) -> Any:
        wanted = [*_destinations(others), *([Destination("json", STDOUT)] if stdout_format == "json" else [])]
        for name in FORMATS:
            del others[f"{name}_file"]
        keep = others.pop("keep", DEFAULT_KEEP)
        outputs = Outputs(destinations=tuple(dict.fromkeys(wanted)), verbose=verbose, out=out, keep=keep)
        return command(*args, outputs=outputs, **others)

    decorated: Command = collected
    for each in reversed([format_option, *map(_file_option, FORMATS), *record_options, _verbose_option]):
        decorated = each(decorated)
    return decorated
