"""`nyx-orch bisect`: find the commit that fixed a bug, or brought it."""

import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

import click

from nyx_orch.orchestrator.baselines.source import Baselines, Pin
from nyx_orch.orchestrator.baselines.trees import SeveralRepositories
from nyx_orch.orchestrator.cli.options.common import (
    backend_options,
    name_option,
    permission_options,
    var_option,
)
from nyx_orch.orchestrator.cli.options.reports import format_option
from nyx_orch.orchestrator.cli.output import say, tell
from nyx_orch.orchestrator.cli.session import load_one, open_session
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.execute.proof.search import Search, SearchResult
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.judge.verdict import Decision
from nyx_orch.orchestrator.options import BackendOptions
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.report.printable import one_line
from nyx_orch.orchestrator.results import Verdict
from nyx_orch.orchestrator.spec.model import Case
from nyx_orch.orchestrator.spec.problems import InvalidSpecs

_EXIT_CODES = {"found": 0, "no_change": 1, "range": 3, "undecided": 3}
_MOST_SHOWN = 20


@click.command()
@click.argument("spec", type=click.Path(readable=False, allow_dash=True))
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
    variables: dict[str, str],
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
        with_vars = case.baseline and replace(case.baseline, git=None, undo=())
        [job] = session.plan([replace(case, baseline=with_vars)])
        session.tell_warnings()
        try:
            repo, baseline = _searched(case, repo)
            pin = _moving(job.baselines, repo)
            repository = pin.repository
            if not (introduced or old or baseline):
                raise Refused(
                    "nothing says where the bug was: pass --from REV, or add `baseline: {git: REV}`"
                )
            old, new = (repository.commit(end) if end else None for end in (old, new))
            if baseline and not (new if introduced else old):
                baseline = repository.commit(baseline)
            head = new or repository.commit("HEAD")
        except HistoryError as error:
            problem = case.problem(("baseline", "git"), error.message, error.hint)
            raise InvalidSpecs([problem]) from None

        def on_judged(commit: str, decision: Decision) -> None:
            is_judged = decision.verdict in (Verdict.CONFIRMED, Verdict.NOT_CONFIRMED)
            how = (
                decision.verdict
                if is_judged
                else f"skipped: {one_line(REDACTOR.text(decision.message), 200)}"
            )
            tell(f"{commit[:12]}  {how}")

        search = Search(session.trials(job), pin, on_judged, introduced=introduced)
        try:
            if introduced and not new and baseline and search.judge(head).verdict is not Verdict.CONFIRMED:
                head = baseline
            answer = search.run(old if introduced else old or baseline, head)
            document = _document(search, answer)
        except HistoryError as error:
            raise Refused(str(error)) from None
    say(document, _lines(document), stdout_format)
    sys.exit(_EXIT_CODES[answer.outcome])


def _searched(case: Case, repo: str | None) -> tuple[str | None, str | None]:
    """The repo that moves, and the revision at which the spec says that it has the bug."""
    known = case.baseline.git if case.baseline else None
    if isinstance(known, Mapping):
        if repo is None and len(known) > 1:
            raise HistoryError(
                "one repo is searched at a time", f"pass --repo with one of: {', '.join(known)}"
            )
        repo = repo or next(iter(known))
        known = known.get(repo)
    return repo, known


def _moving(baselines: Baselines, repo: str | None) -> Pin:
    try:
        return baselines.pin("HEAD", repo)
    except SeveralRepositories as error:
        raise HistoryError(error.message, "pass --repo NAME") from None


def _document(search: Search, answer: SearchResult) -> dict[str, Any]:
    suspects = answer.change.suspects if answer.change else ()
    described = search.pin.repository.describe(suspects)
    return {
        "schema_version": 1,
        "name": REDACTOR.text(search.trials.case.subject.label),
        "looking_for": "introduced" if search.introduced else "fixed",
        "repository": REDACTOR.text(str(search.pin.repository.root)),
        "outcome": answer.outcome,
        "message": REDACTOR.text(answer.message),
        "commit": suspects[0] if answer.outcome == "found" else None,
        "suspects": [{key: REDACTOR.text(text) for key, text in asdict(each).items()} for each in described],
        "tested": [
            {
                "commit": commit,
                "verdict": decision.verdict,
                "reason": decision.reason,
                "message": REDACTOR.text(decision.message),
            }
            for commit, decision in search.judged.items()
        ],
    }


def _lines(document: Mapping[str, Any]) -> Iterator[str]:
    yield f"{document['name']}: {document['message']}"
    suspects = document["suspects"]
    for each in suspects[:_MOST_SHOWN]:
        yield f"  {each['commit']}  {each['date'][:10]}  {each['author']}: {one_line(each['subject'], 200)}"
    if len(suspects) > _MOST_SHOWN:
        yield f"  and {len(suspects) - _MOST_SHOWN} more; --format json lists them"
