"""`nyx-orch bisect`: find the commit that fixed a bug, or brought it."""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

import click

from nyx_orch.orchestrator.api.bisect import bisect
from nyx_orch.orchestrator.cli.options.common import (
    backend_options,
    name_option,
    permission_options,
    spec_argument,
    var_option,
)
from nyx_orch.orchestrator.cli.options.reports import format_option
from nyx_orch.orchestrator.cli.output import say, tell
from nyx_orch.orchestrator.cli.session import load_one, open_session
from nyx_orch.orchestrator.judge.verdict import Decision
from nyx_orch.orchestrator.options import BackendOptions
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.report.printable import one_line
from nyx_orch.orchestrator.results import Verdict

_EXIT_CODES = {"found": 0, "no_change": 1, "range": 3, "undecided": 3}
_MOST_SHOWN = 20


@click.command()
@spec_argument
@click.option("--introduced", is_flag=True, help="Find the commit that brought the bug.")
@click.option(
    "--from",
    "old",
    metavar="REV",
    help="The old end.  [default: the spec's baseline; with --introduced, as far back as it takes]",
)
@click.option(
    "--to",
    "new",
    metavar="REV",
    help="The new end.  [default: HEAD; with --introduced, the spec's baseline unless HEAD has the bug]",
)
@click.option("--repo", metavar="NAME", help="The repo or service to search, of several.")
@name_option
@var_option
@backend_options
@permission_options
@format_option
def command(
    *,
    spec: str,
    introduced: bool,
    old: str | None,
    new: str | None,
    repo: str | None,
    name: str | None,
    variables: dict[str, object],
    backend_flags: BackendOptions,
    permissions: Permissions,
    stdout_format: str,
) -> None:
    """Find the commit that fixed the bug of SPEC. Your checkout is not touched.

    Exits 0 if it names one commit, 1 if the verdict does not change between the ends, 2 if nothing
    ran, and 3 if commits that cannot be judged leave a range.
    """
    with open_session(permissions, backend_flags) as session:
        case = load_one(spec, name, permissions, variables)
        document = bisect(session, case, _tell_verdict, introduced=introduced, old=old, new=new, repo=repo)
    say(document, _lines(document), stdout_format)
    sys.exit(_EXIT_CODES[document["outcome"]])


def _tell_verdict(commit: str, decision: Decision) -> None:
    is_judged = decision.verdict in (Verdict.CONFIRMED, Verdict.NOT_CONFIRMED)
    how = decision.verdict if is_judged else f"skipped: {one_line(REDACTOR.text(decision.message), 200)}"
    tell(f"{commit[:12]}  {how}")


def _lines(document: Mapping[str, Any]) -> Iterator[str]:
    yield f"{document['name']}: {document['message']}"
    suspects = document["suspects"]
    for each in suspects[:_MOST_SHOWN]:
        yield f"  {each['commit']}  {each['date'][:10]}  {each['author']}: {one_line(each['subject'], 200)}"
    if len(suspects) > _MOST_SHOWN:
        yield f"  and {len(suspects) - _MOST_SHOWN} more; --format json lists them"
