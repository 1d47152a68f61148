"""Take one step: try it (again, while it polls), and say whether it was clean or rejected."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from nyx_orch.orchestrator.execute.attempt import TICK, Attempt, Brief, stop_if_cancelled
from nyx_orch.orchestrator.execute.effects import EffectWatch
from nyx_orch.orchestrator.judge import matching
from nyx_orch.orchestrator.judge.conditions import Answer, describe, evaluate
from nyx_orch.orchestrator.results import Fault, Observation, Reason, StepRecord
from nyx_orch.orchestrator.spec.conditions import Condition, reads_effects
from nyx_orch.orchestrator.spec.model import Extractor, Step, to_text
from nyx_orch.orchestrator.spec.templates import as_text
from nyx_orch.orchestrator.spec.units import show_duration


@dataclass(frozen=True)
class Rules:
    """A step's own conditions and outputs, rendered for this pass."""

    check: Condition | None
    until: Condition | None
    rejected_when: Condition | None
    outputs: dict[str, Extractor]


@dataclass(frozen=True)
class Taken:
    record: StepRecord
    attempt: Attempt


@dataclass(frozen=True)
class StepTaker:
    step: Step
    rules: Rules
    watch: EffectWatch
    settle: float
    cancel: threading.Event

    def take(self, attempt_once: Callable[[Brief], Attempt], brief: Brief, oracle: Condition | None) -> Taken:
        attempt, problem = self._poll(lambda: attempt_once(brief), oracle)
        seen, faults = attempt.seen, list(attempt.faults)
        problem = attempt.broken or problem or self._unclean(seen, faults)
        outputs, missing = _extract(self.rules.outputs, seen, faults)
        problem = problem or missing
        rejected = False
        if self.rules.rejected_when and not attempt.broken:
            rejected = self._holds(self.rules.rejected_when, seen, faults, patiently=bool(problem))
        if attempt.was_stopped and problem and not rejected:
            faults.append(
                Fault(Reason.TIMED_OUT, "it was stopped at `slower_than`, and the oracle did not fire")
            )
        record = StepRecord(
            id=self.step.id,
            payload=brief.payload.data if brief.payload else None,
            observation=seen,
            outputs=outputs,
            secret_outputs=tuple(name for name, each in self.rules.outputs.items() if each.secret),
            clean=not problem,
            rejected=rejected,
            problem=problem,
        )
        return Taken(record, replace(attempt, faults=tuple(faults)))

    def _poll(self, attempt_once: Callable[[], Attempt], oracle: Condition | None) -> tuple[Attempt, str]:
        if not (self.step.until and self.rules.until):
            return attempt_once(), ""
        deadline = time.monotonic() + self.step.until.within
        while True:
            attempt = attempt_once()
            if self._answer(self.rules.until, attempt.seen).holds and not attempt.broken:
                return attempt, ""
            # A later try must not bury one that showed the bug.
            has_fired = oracle is not None and self._answer(oracle, attempt.seen).holds
            left = deadline - time.monotonic()
            if has_fired or left <= 0 or any(fault.reason is Reason.SETUP_FAILED for fault in attempt.faults):
                within, awaited = show_duration(self.step.until.within), describe(self.rules.until)
                return (
                    attempt,
                    f"{attempt.seen.ending}, after waiting {within} until {awaited}",
                )
            self._pause(min(self.step.until.every, left))

    def _unclean(self, seen: Observation, faults: list[Fault]) -> str:
        if self.rules.check:
            holds = self._holds(self.rules.check, seen, faults, patiently=True)
            return "" if holds else f"{seen.ending}, but `check` expects that {describe(self.rules.check)}"
        is_clean = seen.exit_code == 0 or (
            seen.http_status is not None and seen.ending.startswith("HTTP") and seen.http_status < 400
        )
        return "" if is_clean else seen.ending

    def _holds(self, condition: Condition, seen: Observation, faults: list[Fault], patiently: bool) -> bool:
        """An effect may lag behind the step that caused it, so it is given until `settle`."""
        deadline = time.monotonic() + (self.settle if patiently and reads_effects(condition) else 0)
        while not (answer := self._answer(condition, seen)).holds and time.monotonic() < deadline:
            self._pause(TICK)
        faults += (doubt for doubt in answer.doubts if doubt.reason is Reason.LIMIT_REACHED)
        return bool(answer.holds)

    def _answer(self, condition: Condition, seen: Observation) -> Answer:
        return evaluate(condition, seen, self.watch.since_mark() if reads_effects(condition) else None)

    def _pause(self, seconds: float) -> None:
        self.cancel.wait(seconds)
        stop_if_cancelled(self.cancel)


def rejection_hint(seen: Observation) -> str:
    """The `rejected_when` that would describe this failure, to paste."""
    if seen.raised:
        return f"{{raised: {seen.raised.names[0]}}}"
    if seen.http_status is not None and seen.http_status >= 300:
        return f"{{http_status: {seen.http_status}}}"
    if seen.signal:
        return f"{{signal: {seen.signal}}}"
    return f"{{exit_code: {seen.exit_code}}}" if seen.exit_code else ""


def _extract(
    extractors: dict[str, Extractor], seen: Observation, faults: list[Fault]
) -> tuple[dict[str, str], str]:
    """The outputs that are there, and what is missing."""
    outputs, missing = {}, ""
    for name, extractor in extractors.items():
        try:
            outputs[name] = _extract_one(extractor, seen)
        except (LookupError, matching.TooCostly) as why:
            missing = missing or f"{seen.ending}, and its output `{name}` is not there: {why}"
            if isinstance(why, matching.TooCostly):
                faults.append(Fault(Reason.LIMIT_REACHED, str(why)))
            elif seen.output.truncated and extractor.source in ("json", "regex"):
                faults.append(
                    Fault(Reason.OUTPUT_TRUNCATED, f"the output was cut before `{name}` could be read")
                )
    return outputs, missing


def _extract_one(extractor: Extractor, seen: Observation) -> str:
    wanted = extractor.expression
    found: str | None
    if extractor.source == "json":
        value = matching.json_at(seen, wanted)
        found = None if value is None else as_text(value).encode(errors="replace").decode()
    elif extractor.source == "regex":
        match = matching.search(wanted, text := matching.output_text(seen))
        runs_into_the_cut = match and seen.output.truncated and text.endswith(match[0])
        found = match[1] if match and not runs_into_the_cut else None
    elif extractor.source == "header":
        found = next(iter(matching.header_values(seen, wanted)), None)
    else:
        file = seen.files.get(wanted)
        found = to_text(file.data) if file and not file.truncated else None
    if found is None:
        raise LookupError(f"nothing fits the {extractor.source} `{wanted}`")
    return found
