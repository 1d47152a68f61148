"""`nyx-orch prove`: show that the tests of a fix would notice its loss."""

import os
import shlex
import sys
from pathlib import Path

import click

from nyx_orch.backends.birdcage.server_process import start_ahead
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.cli.memory import lasting_objects
from nyx_orch.orchestrator.cli.options.common import backend_options, option, permission_options, positive
from nyx_orch.orchestrator.cli.options.reports import ReportingCommand, report_options
from nyx_orch.orchestrator.errors import why
from nyx_orch.orchestrator.execute.schedule.caps import Caps
from nyx_orch.orchestrator.options import BackendOptions
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.report import destinations
from nyx_orch.orchestrator.report.files import resolved
from nyx_orch.orchestrator.report.outputs import Outputs
from nyx_orch.orchestrator.spec.units import parse_duration, show_duration

# A test for a slow path may take minutes to fail.
_TIMEOUT = 180.0


@click.command(cls=ReportingCommand)
@click.argument("revisions", nargs=-1, metavar="REV...")
@click.option("--test", "tests", multiple=True, metavar="ID", help="Use this test, not the commit's own.")
@click.option("--log", is_flag=True, help="Take every commit whose message or changelog names a CVE or GHSA.")
@click.option("--since", metavar="REV", help="With --log: only commits after this one.")
@click.option(
    "--write",
    type=click.Path(file_okay=False, readable=False),
    metavar="DIR",
    help="Save each proof there, as a spec and its patch.",
)
@click.option(
    "--timeout",
    type=positive(parse_duration),
    metavar="TIME",
    help=f"For one run of the tests.  [default: {show_duration(_TIMEOUT)}]",
)
@click.option(
    "--raised", multiple=True, metavar="NAME", help="A test that raises this exception has failed too."
)
@click.option(
    "--slower-than", type=positive(parse_duration), metavar="TIME", help="So has one that takes longer."
)
@click.option("--runner", metavar="COMMAND", help="A test runner that writes JUnit XML, in place of pytest.")
@click.option("--runner-xml", metavar="FILE", help="What --runner writes: a file, folder or pattern.")
@click.option("--build", metavar="SCRIPT", help="Run this first, on today's code and with the fix undone.")
@click.option(
    "--tool", "tools", multiple=True, metavar="NAME", help="A program that the build or the tests need."
)
@option("--fail-fast", is_flag=True, help="Stop at the first commit that is not proved.")
@option("--jobs", "-j", type=click.IntRange(1, 256), metavar="N", help="The most runs of the tests at once.")
@backend_options
@permission_options
@report_options
def command(
    *,
    revisions: tuple[str, ...],
    tests: tuple[str, ...],
    log: bool,
    since: str | None,
    write: str | None,
    timeout: float | None,
    raised: tuple[str, ...],
    slower_than: float | None,
    runner: str | None,
    runner_xml: str | None,
    build: str | None,
    tools: tuple[str, ...],
    fail_fast: bool,
    jobs: int | None,
    backend_flags: BackendOptions,
    permissions: Permissions,
    outputs: Outputs,
) -> None:
    """Run the tests of each fix commit REV on today's code, and again with the fix undone.

    Exits 0 if for every commit a test passes today and fails without the fix, 1 if a test fails today,
    2 if nothing ran, and 3 if something could not be proved.
    """
    if not (revisions or log):
        raise click.UsageError("name the commit of a fix, or pass --log")
    if since and not log:
        raise click.UsageError("--since goes with --log")
    if tests and log:
        raise click.UsageError("--test and --log exclude each other")
    try:
        argv = tuple(shlex.split(runner or ""))
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--runner") from None
    if (runner, runner_xml) != (None, None) and not (argv and runner_xml):
        raise click.UsageError("--runner and --runner-xml go together, and neither may be empty")
    try:
        folder = resolved(Path(write), permissions.writable) if write else None
    except OSError as error:
        raise click.BadParameter(why(error), param_hint="--write") from None
    outputs = replace(outputs, writable=permissions.writable, shows_proofs=True)
    destinations.prepare(outputs, inputs=())
    if backend_flags.backend in (None, "auto", "birdcage"):
        start_ahead()
    with lasting_objects():
        from nyx_orch.orchestrator.api.prove import Proving
        from nyx_orch.orchestrator.cli.session import open_session
        from nyx_orch.orchestrator.existing_tests.commits import ProveOptions
        from nyx_orch.orchestrator.existing_tests.draft import Runner

    options = ProveOptions(
        revisions=revisions,
        from_log=log,
        since=since,
        tests=tests,
        folder=folder,
        runner=Runner(argv, runner_xml) if runner_xml else None,
        build=build,
        tools=tools,
        slower_than=show_duration(slower_than) if slower_than else None,
        raised=raised,
        timeout=show_duration(timeout or min(_TIMEOUT, permissions.max_timeout)),
    )
    caps = Caps(jobs or max(2, min(8, os.cpu_count() or 2)), None, None)
    with open_session(permissions, backend_flags) as session:
        proving = Proving(options, session)
        events = session.run(proving.jobs, caps, fail_fast=fail_fast, judge=proving.result)
        exit_code = session.report(events, outputs, [job.case for job in proving.jobs])
    sys.exit(exit_code or (3 if proving.lost_a_file else 0))
