"""Take one step: try it (again, while it polls), and say whether it was clean or rejected."""

import threading
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.cancel import stop_if_cancelled
from nyx_orch.orchestrator.conditions.responses import counts_responses
from nyx_orch.orchestrator.conditions.search import matching
from nyx_orch.orchestrator.effects.watch import EffectWatch
from nyx_orch.orchestrator.observations import Observation, by_request
from nyx_orch.orchestrator.results import Fault, Reason, StepRecord
from nyx_orch.orchestrator.spec.condition import CANNOT_TELL, Answer, Condition
from nyx_orch.orchestrator.spec.model import Extractor, Step
from nyx_orch.orchestrator.spec.units import show_duration
from nyx_orch.orchestrator.steps.attempt import Attempt, StepInputs
from nyx_orch.orchestrator.steps.kind import kind_of

T = TypeVar("T")

_MOST_ENDINGS = 10


class Rules(Struct, frozen=True):
    """A step's own conditions and outputs, rendered for this pass."""

    check: Condition | None
    until: Condition | None
    rejected_when: Condition | None
    outputs: dict[str, Extractor]


class StepResult(Struct, frozen=True):
    record: StepRecord
    attempt: Attempt


class StepTaker(Struct, frozen=True):
    step: Step
    rules: Rules
    watch: EffectWatch
    settle: float
    cancel: threading.Event

    def take(
        self, attempt_once: Callable[[StepInputs], Attempt], inputs: StepInputs, oracle: Condition | None
    ) -> StepResult:
        if until := self.rules.until:
            inputs = replace(inputs, until=lambda so_far: bool(self._answer(until, [so_far]).holds))
        attempt, problem = self._poll(lambda: attempt_once(inputs), oracle)
        faults, rejected = list(attempt.faults), False
        if attempt.repeats:
            attempt, unclean, rejected = self._of_repeats(attempt, faults)
            problem = attempt.broken or problem or unclean
        else:
            problem = attempt.broken or problem or self._unclean(attempt, faults)
        seen = attempt.observations
        outputs, missing = _extract(
            self.rules.outputs, [each for each in seen if not each.is_refusal] or seen, faults
        )
        problem = problem or missing
        if attempt.seen.crash and oracle and oracle.needs.asks_for_crash and not inputs.is_control:
            # Another kind of crash than the oracle names is no fix, though its exit code be a refusal's.
            problem = problem or attempt.seen.ending
        elif not attempt.repeats:
            rejected = self._is_rejected(attempt, faults, waits=bool(problem))
        if attempt.was_stopped and problem and not rejected:
            faults.append(
                Fault(
                    Reason.TIMED_OUT, f"it was stopped at {attempt.stopped_at}, and the oracle did not fire"
                )
            )
        record = StepRecord(
            id=self.step.id,
            payload=inputs.payload.data if inputs.payload else None,
            payload_file=inputs.payload.file if inputs.payload else "",
            observations=seen,
            outputs=outputs,
            secret_outputs=tuple(name for name, each in self.rules.outputs.items() if each.secret),
            clean=not problem,
            rejected=rejected,
            problem=problem,
        )
        return StepResult(record, replace(attempt, faults=tuple(dict.fromkeys(faults))))

    def _poll(self, attempt_once: Callable[[], Attempt], oracle: Condition | None) -> tuple[Attempt, str]:
        if not (self.step.until and self.rules.until):
            return attempt_once(), ""
        deadline = self.watch.deadline(self.step.until.within)
        buried: list[Fault] = []
        while True:
            attempt = attempt_once()
            attempt = replace(attempt, faults=(*attempt.faults, *buried))
            if self._own_answer(self.rules.until, attempt.observations).holds and not attempt.broken:
                return attempt, ""
            # A later try must not bury one that showed the bug, or that was too long to tell.
            answer = self._answer(oracle, attempt.observations) if oracle else CANNOT_TELL
            if not (buried or attempt.broken):
                buried += (doubt for doubt in answer.doubts if doubt.reason is Reason.OUTPUT_TRUNCATED)
            left = deadline.left()
            if (
                answer.holds
                or left <= 0
                or any(fault.reason is Reason.SETUP_FAILED for fault in attempt.faults)
            ):
                within, awaited = show_duration(self.step.until.within), self.rules.until.describe()
                return (
                    attempt,
                    f"{attempt.seen.ending}, after waiting {within} until {awaited}",
                )
            self.cancel.wait(min(self.step.until.every, left))
            stop_if_cancelled(self.cancel)

    def _of_repeats(self, whole: Attempt, faults: list[Fault]) -> tuple[Attempt, str, bool]:
        """With the response that tells most put last; why it is not clean; and whether all were refused.

        Some refusals are what a race or a rate limit is about, so they are no rejection of the step.
        """

        def of_each(condition: Condition | None, ask: Callable[[Attempt, bool], T]) -> list[T]:
            if counts_responses(condition):
                return [ask(whole, True)] * len(whole.repeats)
            return [ask(each, each is whole.repeats[0]) for each in whole.repeats]

        problems = of_each(
            self.rules.check, lambda one, waits: one.broken or self._unclean(one, faults, waits)
        )
        refusals = of_each(
            self.rules.rejected_when,
            lambda one, waits: self._is_rejected(one, faults, waits and any(problems)),
        )
        failed = [at for at, problem in enumerate(problems) if problem and not refusals[at]]
        last = failed[0] if failed else min(range(len(problems)), key=lambda at: (problems[at], refusals[at]))
        repeats = [
            replace(each, seen=replace(each.seen, is_refusal=is_refusal))
            for each, is_refusal in zip(whole.repeats, refusals, strict=True)
        ]
        telling = repeats.pop(last)
        counts = Counter(each.seen.ending for each in (telling, *repeats))
        ending = ", ".join(f"{count} x {each}" for each, count in list(counts.items())[:_MOST_ENDINGS])
        repeats.append(replace(telling, seen=replace(telling.seen, ending=ending)))
        problem = problems[last] and problems[last].replace(telling.seen.ending, ending, 1)
        return replace(Attempt.of_all(repeats), broken=whole.broken), problem, all(refusals)

    def _is_rejected(self, attempt: Attempt, faults: list[Fault], waits: bool) -> bool:
        if not (refusal := self.rules.rejected_when) or attempt.broken:
            return False
        # A sanitizer stops an open bug before the oracle can see it, and exits 1 as a refusal might.
        if (crash := attempt.seen.crash) and "Sanitizer)" in crash.kind and not refusal.needs.asks_for_crash:
            return False
        answer = self._settled(refusal, attempt.observations, faults, waits)
        # A refusal in a group of exceptions must not cover a crash beside it.
        return bool(answer.holds) and not (answer.disputed and attempt.seen.raised)

    def _unclean(self, attempt: Attempt, faults: list[Fault], waits: bool = True) -> str:
        seen = attempt.seen
        if check := self.rules.check:
            answer = self._settled(check, attempt.observations, faults, waits)
            why = answer.doubts[0].message if answer.doubts else ""
            problem = f"for `check` {why}" if why else f"`check` expects that {check.describe()}"
            return "" if answer.holds else f"{seen.ending}, but {problem}"
        return "" if kind_of(self.step).is_clean(attempt) else seen.ending

    def _settled(
        self, condition: Condition, seen: Sequence[Observation], faults: list[Fault], waits: bool
    ) -> Answer:
        """An effect may lag behind the step that caused it, so it is given until `settle`."""
        answer = self._own_answer(condition, seen)
        if waits and condition.needs.effects and not answer.holds:
            self.watch.deadline(self.settle).wait(
                self.cancel, lambda: self._own_answer(condition, seen).holds
            )
            answer = self._own_answer(condition, seen)
        faults += (doubt for doubt in answer.doubts if doubt.reason is Reason.LIMIT_REACHED)
        return answer

    def _own_answer(self, condition: Condition, seen: Sequence[Observation]) -> Answer:
        """The step's status is that of its last answer: a redirect that it followed was no refusal."""
        own = [
            replace(each, http_status=answers[-1].http_status) if each.is_interim else each
            for answers in by_request(seen)
            for each in answers
        ]
        return self._answer(condition, own)

    def _answer(self, condition: Condition, seen: Sequence[Observation]) -> Answer:
        return condition.evaluate(seen, self.watch.since_mark() if condition.needs.effects else None)


def rejection_hint(seen: Observation) -> str:
    """The `rejected_when` that would describe this failure, to paste."""
    if seen.crashes or seen.signal:
        return ""
    if seen.raised:
        return f"{{raised: {seen.raised.names[0]}}}"
    if seen.http_status is not None and seen.http_status >= 300:
        return f"{{http_status: {seen.http_status}}}"
    return f"{{exit_code: {seen.exit_code}}}" if seen.exit_code else ""


def _extract(
    extractors: dict[str, Extractor], seen: Sequence[Observation], faults: list[Fault]
) -> tuple[dict[str, str], str]:
    """The outputs that are there, and what is missing."""
    outputs, missing = {}, ""
    for name, extractor in extractors.items():
        found, why = None, f"nothing fits the {extractor.source} `{extractor.expression}`"
        try:
            found = matching.extract(extractor, seen)
        except matching.CannotTell as doubt:
            why = str(doubt)
            # An unreadable one only leaves the step not clean, which `rejected_when` may then explain.
            if doubt.reason is not Reason.EVIDENCE_UNREADABLE:
                faults.append(Fault(doubt.reason, f"the output `{name}` could not be read: {why}"))
        if found is None:
            missing = missing or f"{seen[-1].ending}, and its output `{name}` is not there: {why}"
        else:
            outputs[name] = found
    return outputs, missing
