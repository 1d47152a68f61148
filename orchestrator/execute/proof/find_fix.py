"""Find the fix for the author of a `baseline.git`."""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.host.folders import cache_folder
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.baselines.code import Pin
from nyx_orch.orchestrator.baselines.source import Baselines
from nyx_orch.orchestrator.baselines.undo import Undo
from nyx_orch.orchestrator.execute.proof.search import Search
from nyx_orch.orchestrator.execute.proof.trials import Trials
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.judge.verdict import Decision
from nyx_orch.orchestrator.results import Fix, Verdict

_MOST_LISTED = 5


@dataclass(frozen=True)
class Found:
    commits: tuple[Pin, ...] = ()
    # Trees whose uncommitted work is the fix.
    uncommitted: tuple[Pin, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.commits or self.uncommitted)

    def undo(self, baselines: Baselines) -> Undo:
        return baselines.undo_of(self.commits, self.uncommitted)

    def describe(self) -> tuple[Fix, ...]:
        return (
            *(
                Fix(repo=pin.trees[0].name, commit=pin.commit, subject=commit.subject)
                for pin in self.commits
                for commit in pin.repository.describe([pin.commit])
            ),
            *(Fix(repo=pin.trees[0].name) for pin in self.uncommitted),
        )


def find_fix(trials: Trials, at_old: Decision, at_head: Decision | None = None) -> Found:
    """Search each repository, with the others at their old revision. Raises `HistoryError`.

    `at_head` is taken for the checked-out commit, which then is not run.
    """
    old, label = trials.baselines.old, trials.case.subject.label
    has_vars = bool(trials.case.baseline and trials.case.baseline.has_vars)
    commits, uncommitted, doubts = [], [], []

    def on_judged(commit: str, decision: Decision) -> None:
        trials.note(f"{label}: looking for the fix: {commit[:12]} is {decision.verdict}")

    for pin in old:
        others = tuple(each for each in old if each is not pin)
        search = Search(trials, pin, on_judged, others)
        search.record(pin.commit, at_old)
        if (head := pin.repository.commit("HEAD")) != pin.commit and at_head:
            search.record(head, at_head)
        answer = search.first_fix(pin.commit, head)
        if answer.outcome == "found" and answer.change:
            commits.append(replace(pin, commit=answer.change.first))
        elif answer.outcome != "no_change":
            suspects = pin.repository.describe(answer.change.suspects[:_MOST_LISTED] if answer.change else ())
            doubts.append(answer.message + "".join(f"\n  {each}" for each in suspects))
        elif not (others or has_vars) or search.decide_at(None).verdict is Verdict.NOT_CONFIRMED:
            uncommitted.append(pin)
    if doubts and not (commits or uncommitted):
        raise HistoryError(doubts[0])
    return Found(tuple(commits), tuple(uncommitted))


def remember(trials: Trials, found: Found) -> None:
    if not found.uncommitted:
        with suppress(OSError, SandboxError):
            commits = {str(pin.trees[0].path): pin.commit for pin in found.commits}
            _memory(trials).write_text(json.dumps(commits))


def known_fix(trials: Trials) -> Found:
    """It saves only the search: whatever it names still has to fire when it is undone."""
    return _remembered(trials) or _only_commit(trials)


def _only_commit(trials: Trials) -> Found:
    """Where nothing else has changed since the old revision, undoing it gives that revision's code."""
    assert trials.case.baseline
    pin, *others = trials.baselines.old
    commit, is_dirty = pin.repository.head or ("", True)
    with suppress(HistoryError):
        is_plain = not (others or is_dirty or trials.case.baseline.has_vars)
        if is_plain and pin.repository.parents(commit) == [pin.commit]:
            return Found((replace(pin, commit=commit),))
    return Found()


def _remembered(trials: Trials) -> Found:
    with suppress(OSError, SandboxError, ValueError, TypeError, HistoryError):
        commits = dict(json.loads(_memory(trials).read_text()))
        pins = tuple(
            replace(pin, commit=pin.repository.commit(str(commit)))
            for pin in trials.baselines.old
            if (commit := commits.get(str(pin.trees[0].path)))
        )
        if all(p.repository.common_ancestor(p.commit, p.repository.commit("HEAD")) == p.commit for p in pins):
            return Found(pins)
    return Found()


def _memory(trials: Trials) -> Path:
    subject = trials.case.subject
    old = [(str(pin.repository.root), pin.commit) for pin in trials.baselines.old]
    key = ascii((subject.spec_sha256, subject.label, old))
    return cache_folder("fixes") / hashlib.sha256(key.encode()).hexdigest()
