"""Put one spec to commit after commit, until the one that fixed its bug, or brought it, is found."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Literal

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.baselines.code import Code, Pin
from nyx_orch.orchestrator.baselines.history.bisection import Bisection, Change, Side
from nyx_orch.orchestrator.baselines.history.repository import MissingHistory
from nyx_orch.orchestrator.execute.proof.trials import Trials
from nyx_orch.orchestrator.judge.verdict import Decision, agree
from nyx_orch.orchestrator.results import Reason, Run, Verdict

# The controls worked and nothing fired, but not in a way that today's spec describes.
_STOPPED_OTHERWISE = (Reason.TRIGGER_FAILED, Reason.STEP_FAILED)


@dataclass(frozen=True)
class SearchResult:
    # `no_change`: an end has the wrong verdict. `undecided`: an end cannot be judged.
    outcome: Literal["found", "range", "no_change", "undecided"]
    message: str
    change: Change | None = None


class _NoAnswer(Exception):
    def __init__(self, answer: SearchResult) -> None:
        self.answer = answer


def run_earlier(trials: Trials, pins: tuple[Pin, ...]) -> tuple[Code, list[Run]]:
    """With `baseline.vars`, which may give old code its old dependencies. Without, if it then cannot run."""
    baseline = trials.case.baseline
    code = Code(pins, with_vars=bool(baseline and baseline.has_vars))
    runs = trials.run(code)
    if code.with_vars and trials.baselines.vars_keep_the_trees and _cannot_run(trials, runs):
        plain = Code(pins)
        if not _cannot_run(trials, again := trials.run(plain)):
            return plain, again
    return code, runs


def _cannot_run(trials: Trials, runs: list[Run]) -> bool:
    return trials.decide(runs).verdict is Verdict.ERRORED


@dataclass
class Search:
    trials: Trials
    # The trees that move, at any commit...
    pin: Pin
    on_judged: Callable[[str, Decision], None]
    # ...and those that are held meanwhile.
    others: tuple[Pin, ...] = ()
    introduced: bool = False
    # In the order in which they were tried.
    judged: dict[str, Decision] = field(default_factory=dict)
    _by_content: dict[Hashable, Decision] = field(default_factory=dict)

    def run(self, old: str | None, new: str) -> SearchResult:
        """Only `introduced` can do without an old end."""
        try:
            # The end with the bug goes first: it is what shows that the spec works.
            if old and not self.introduced:
                self._expect(old, Side.BEFORE, "the old end")
            self._expect(new, Side.AFTER, "the new end")
            answer = self._answer(self._change(old, new))
            if answer.outcome == "found" and answer.change:
                self._repeat(answer.change.first)
        except _NoAnswer as stop:
            return stop.answer
        except MissingHistory as error:
            return SearchResult("undecided", str(error))
        return answer

    def first_fix(self, old: str, new: str) -> SearchResult:
        """The first commit after `old`, which has fired, at which the spec stops firing.

        `no_change` if it fires up to `new`. Raises `MissingHistory`.
        """
        try:
            start = self._start(old, new)
            change = Bisection(self.pin.repository, self.side).forward_from(start, new)
            if change is None or len(change.suspects) > 1:
                # A fix may at first have refused the payload in another way than it does today.
                change = Bisection(self.pin.repository, self._lenient_side).forward_from(start, new) or change
            if change is None:
                self._expect(new, Side.BEFORE, "the newest commit")
                return SearchResult("no_change", f"the spec still fires at {new[:12]}")
        except _NoAnswer as stop:
            return replace(stop.answer, outcome="undecided")
        return self._answer(change)

    def side(self, commit: str) -> Side:
        verdict = self.judge(commit).verdict
        if verdict not in (Verdict.CONFIRMED, Verdict.NOT_CONFIRMED):
            return Side.UNKNOWN
        return Side.AFTER if (verdict is Verdict.CONFIRMED) == self.introduced else Side.BEFORE

    def judge(self, commit: str) -> Decision:
        if commit not in self.judged:
            key = self.trials.baselines.content_key(replace(self.pin, commit=commit))
            self.record(commit, self._by_content.get(key) or self.decide_at(commit))
            self._by_content[key] = self.judged[commit]
        return self.judged[commit]

    def record(self, commit: str, decision: Decision) -> None:
        self.judged[commit] = decision
        self.on_judged(commit, decision)

    def decide_at(self, commit: str | None) -> Decision:
        """None stands for the checkout, with its uncommitted work."""
        pins = (*self.others, *([replace(self.pin, commit=commit)] if commit else []))
        # A confirmed commit rules out the sandbox as the cause of a refusal, as a baseline does.
        is_shown = any(each.verdict is Verdict.CONFIRMED for each in self.judged.values())
        return self.trials.decide(run_earlier(self.trials, pins)[1], baseline_confirmed=is_shown)

    def _lenient_side(self, commit: str) -> Side:
        return Side.AFTER if self.judge(commit).reason in _STOPPED_OTHERWISE else self.side(commit)

    def _change(self, old: str | None, new: str) -> Change:
        bisection = Bisection(self.pin.repository, self.side)
        if old is None:
            return bisection.back_from(new)
        if self.introduced and self.side(old) is Side.AFTER:
            self._expect(old, Side.BEFORE, "the old end")
        start = self._start(old, new)
        return (None if self.introduced else bisection.forward_from(start, new)) or bisection.between(
            start, new
        )

    def _start(self, old: str, new: str) -> str:
        """A release often lies on a branch of its own. Then the search starts where that began."""
        self.pin.repository.check_whole(old, new)
        if (start := self.pin.repository.common_ancestor(old, new)) is None:
            raise _NoAnswer(SearchResult("undecided", f"{old[:12]} and {new[:12]} share no history"))
        if self.side(start) is Side.AFTER:
            self._expect(start, Side.BEFORE, "the last commit that both ends share")
        return start

    def _repeat(self, commit: str) -> None:
        """A bug that fires only sometimes would have led the search astray."""
        parents = [each for each in self.pin.repository.parents(commit) if each in self.judged]
        for each in (commit, *parents):
            repeats = [self.decide_at(each) for _ in range(self.trials.case.times_to_agree - 1)]
            decision, is_stable = agree([self.judged[each], *repeats])
            if is_stable is False:
                self.record(each, decision)
                raise _NoAnswer(
                    SearchResult("undecided", f"at {each[:12]} {decision.message}; add `attempts`")
                )

    def _expect(self, commit: str, side: Side, called: str) -> None:
        if (found := self.side(commit)) is side:
            return
        decision, end = self.judged[commit], f"{called}, {commit[:12]}"
        if found is Side.UNKNOWN:
            raise _NoAnswer(SearchResult("undecided", f"{end}, cannot be judged: {decision.message}"))
        fires = "fires" if decision.verdict is Verdict.CONFIRMED else "does not fire"
        hint = "choose other ends with `nyx-orch bisect --from REV --to REV`"
        if self.pin.repository.head == (commit, True):
            hint = "uncommitted changes are not searched, so commit them or choose other ends"
        raise _NoAnswer(SearchResult("no_change", f"the spec {fires} at {end}; {hint}"))

    def _answer(self, change: Change) -> SearchResult:
        did, first = "brought the bug" if self.introduced else "fixed the bug", change.first[:12]
        repository = self.pin.repository
        if change.is_open:
            shown = "the bug shows" if self.introduced else "the spec no longer fires"
            message = (
                f"{first} is the earliest commit at which {shown}, but no earlier one tried could be judged"
            )
            why = f"; {repository.how_to_deepen()}" if repository.is_shallow else ""
            return SearchResult("range", message + why, change)
        if len(change.suspects) > 1:
            message = f"one of {len(change.suspects)} commits {did}; those that could tell cannot be judged"
            return SearchResult("range", message, change)
        return SearchResult("found", f"{first} {did}", change)
