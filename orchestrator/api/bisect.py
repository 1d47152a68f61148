"""Find the commit that fixed a bug, or brought it: the document of `bisect --format json`."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import asdict

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.api.session import Session
from nyx_orch.orchestrator.baselines.code import Pin
from nyx_orch.orchestrator.baselines.source import Baselines
from nyx_orch.orchestrator.baselines.trees import SeveralRepositories
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.execute.proof.search import Search, SearchResult
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.judge.verdict import Decision
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.results import Verdict
from nyx_orch.orchestrator.spec.case import Case
from nyx_orch.orchestrator.spec.problems import InvalidSpecs


def bisect(
    session: Session,
    case: Case,
    on_judged: Callable[[str, Decision], None],
    *,
    introduced: bool,
    old: str | None,
    new: str | None,
    repo: str | None,
) -> dict[str, Any]:
    with_vars = case.baseline and replace(case.baseline, git=None, undo=())
    [job] = session.plan([replace(case, baseline=with_vars)])
    session.tell_warnings()
    try:
        repo, baseline = _searched(case, repo)
        pin = _moving(job.baselines, repo)
        repository = pin.repository
        if not (introduced or old or baseline):
            raise Refused("nothing says where the bug was: pass --from REV, or add `baseline: {git: REV}`")
        old, new = (repository.commit(end) if end else None for end in (old, new))
        if baseline and not (new if introduced else old):
            baseline = repository.commit(baseline)
        head = new or repository.commit("HEAD")
    except HistoryError as error:
        raise InvalidSpecs([case.problem(("baseline", "git"), error.message, error.hint)]) from None
    search = Search(session.trials(job), pin, on_judged, introduced=introduced)
    try:
        if introduced and not new and baseline and search.judge(head).verdict is not Verdict.CONFIRMED:
            head = baseline
        answer = search.run(old if introduced else old or baseline, head)
        return _document(search, answer)
    except HistoryError as error:
        raise Refused(str(error)) from None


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
