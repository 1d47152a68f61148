"""Put one spec to commit after commit, until the one that fixed its bug, or brought it, is found."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from nyx_orch.backends.contract import Lane
from nyx_orch.orchestrator.baselines.archive import Pin
from nyx_orch.orchestrator.baselines.bisection import Bisection, Change, Side
from nyx_orch.orchestrator.baselines.repository import Repository
from nyx_orch.orchestrator.baselines.trees import Tree
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.rewind import run_pinned
from nyx_orch.orchestrator.judge.verdict import Decision, agree, decide
from nyx_orch.orchestrator.results import Verdict


@dataclass(frozen=True)
class Answer:
    # `no_change`: an end has the wrong verdict. `undecided`: an end cannot be judged.
    outcome: Literal["found", "range", "no_change", "undecided"]
    message: str
    change: Change | None = None


class _WrongEnd(Exception):
    def __init__(self, answer: Answer) -> None:
        self.answer = answer


@dataclass
class Search:
    job: Job
    trees: list[Tree]
    repository: Repository
    introduced: bool
    on_judged: Callable[[str, Decision], None]
    # In the order in which they were tried.
    judged: dict[str, Decision] = field(default_factory=dict)

    def run(self, old: str | None, new: str) -> Answer:
        """Only `introduced` can do without an old end."""
        bisection = Bisection(self.repository, self.side)
        try:
            # The end with the bug goes first: it is what shows that the spec works.
            if old and not self.introduced:
                self._expect(old, Side.BEFORE, "the old end")
            self._expect(new, Side.AFTER, "the new end")
            change = (
                bisection.between(self._start(bisection, old, new), new) if old else bisection.back_from(new)
            )
        except _WrongEnd as wrong:
            return wrong.answer
        return self._answer(change)

    def side(self, commit: str) -> Side:
        verdict = self.judge(commit).verdict
        if verdict not in (Verdict.CONFIRMED, Verdict.NOT_CONFIRMED):
            return Side.UNKNOWN
        return Side.AFTER if (verdict is Verdict.CONFIRMED) == self.introduced else Side.BEFORE

    def judge(self, commit: str) -> Decision:
        if commit not in self.judged:
            case, today = self.job.case, self.job.current
            prepared = replace(today, pins=tuple(Pin(tree, self.repository, commit) for tree in self.trees))
            # A confirmed commit rules out the sandbox as the cause of a refusal, as a baseline does.
            is_shown = any(each.verdict is Verdict.CONFIRMED for each in self.judged.values())
            repeats = [
                decide(
                    run_pinned(prepared, map), is_chain=case.lane is Lane.CHAIN, baseline_confirmed=is_shown
                )
                for _ in range(case.replay + 1)
            ]
            today.facilities.archive.discard()
            self.judged[commit] = agree(repeats)[0]
            self.on_judged(commit, self.judged[commit])
        return self.judged[commit]

    def _start(self, bisection: Bisection, old: str, new: str) -> str:
        """A release often lies on a branch of its own. Then the search starts where that began."""
        if self.introduced and self.side(old) is Side.AFTER:
            self._expect(old, Side.BEFORE, "the old end")
        start = bisection.common_ancestor(old, new)
        if start is None:
            why = f"; {self.repository.how_to_deepen()}" if self.repository.is_shallow else ""
            raise _WrongEnd(Answer("undecided", f"{old[:12]} and {new[:12]} share no history{why}"))
        if self.side(start) is Side.AFTER:
            self._expect(start, Side.BEFORE, "the last commit that both ends share")
        return start

    def _expect(self, commit: str, side: Side, called: str) -> None:
        if (found := self.side(commit)) is side:
            return
        decision, end = self.judged[commit], f"{called}, {commit[:12]}"
        if found is Side.UNKNOWN:
            raise _WrongEnd(Answer("undecided", f"{end}, cannot be judged: {decision.message}"))
        fires = "fires" if decision.verdict is Verdict.CONFIRMED else "does not fire"
        mend = "choose other ends with --from and --to"
        if self.repository.head == (commit, True):
            mend = "uncommitted changes are not searched, so commit them or choose other ends"
        raise _WrongEnd(Answer("no_change", f"the spec {fires} at {end}; {mend}"))

    def _answer(self, change: Change) -> Answer:
        did, first = "brought the bug" if self.introduced else "fixed the bug", change.first[:12]
        if change.is_open:
            shown = "the bug shows" if self.introduced else "the spec no longer fires"
            message = (
                f"{first} is the earliest commit at which {shown}, but no earlier one tried could be judged"
            )
            why = f"; {self.repository.how_to_deepen()}" if self.repository.is_shallow else ""
            return Answer("range", message + why, change)
        if len(change.suspects) > 1:
            message = f"one of {len(change.suspects)} commits {did}; those that could tell cannot be judged"
            return Answer("range", message, change)
        return Answer("found", f"{first} {did}", change)
