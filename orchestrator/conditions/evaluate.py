"""Whether a condition holds for what was seen.

There are three answers. "Cannot tell" (the output was cut, the step never ran) stays so under
`not`, so that nothing fires, and nothing counts as rejected, on evidence that is merely missing.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from nyx_orch.backends.contract import Output
from nyx_orch.orchestrator.conditions import matching
from nyx_orch.orchestrator.conditions import model as c
from nyx_orch.orchestrator.judge import named_tests
from nyx_orch.orchestrator.results import Evidence, Fault, Observation, Reason
from nyx_orch.orchestrator.spec.model import to_bytes
from nyx_orch.orchestrator.spec.problems import shortened
from nyx_orch.orchestrator.spec.units import show_duration


@dataclass(frozen=True)
class Effects:
    """What has happened beyond the step, in the time that counts."""

    callbacks: tuple[str, ...] = ()
    logs: Mapping[str, tuple[Output, ...]] = field(default_factory=dict)
    # By service and path.
    files: Mapping[tuple[str, str], Output] = field(default_factory=dict)


@dataclass(frozen=True)
class Answer:
    # None if it cannot be told.
    holds: bool | None
    evidence: tuple[Evidence, ...] = ()
    # What kept any part of it from a clear answer.
    doubts: tuple[Fault, ...] = ()


NO = Answer(False)
CANNOT_TELL = Answer(None)


def evaluate(condition: c.Condition, seen: Observation | None, effects: Effects | None) -> Answer:
    """`seen` is None for a step that never ran, and `effects` if the time that counts never began."""
    match condition:
        case c.AllOf(parts):
            return _combined([evaluate(part, seen, effects) for part in parts], decisive=False)
        case c.AnyOf(parts):
            return _combined([evaluate(part, seen, effects) for part in parts], decisive=True)
        case c.Not(part):
            return _negated(part, seen, effects)
        case c.Unknown():
            return CANNOT_TELL
        case c.TestFails() if seen:
            evidence = named_tests.evidence(seen.tests)
            return Answer(bool(evidence), evidence)
    if c.reads_effects(condition):
        return _asked(condition, lambda: _of_effects(condition, effects)) if effects else CANNOT_TELL
    if seen is None:
        return CANNOT_TELL
    answer = _asked(condition, lambda: _of_content(condition, seen) or _of_ending(condition, seen))
    if not answer.holds and seen.other_answers:
        others = (_of_other_answer(condition, other) for other in seen.other_answers)
        answer = _combined([answer, *others], decisive=True)
    # What has not been seen by the time a step is stopped might still have come.
    has_ended = (seen.exit_code, seen.signal, seen.http_status) != (None, None, None)
    return CANNOT_TELL if answer.holds is False and not has_ended else answer


def describe(condition: c.Condition) -> str:
    """The condition as a clause, for messages."""
    match condition:
        case c.AllOf(parts):
            return " and ".join(map(describe, parts))
        case c.AnyOf(parts):
            return f"({' or '.join(map(describe, parts))})"
        case c.Not(part):
            return f"not ({describe(part)})"
        case c.Unknown(part):
            return describe(part)
    values = {name: _shown(value) for name, value in vars(condition).items()}
    if isinstance(condition, c.SlowerThan):
        values["seconds"] = show_duration(condition.seconds)
    clause = _CLAUSES[type(condition)].format_map(values)
    if isinstance(condition, c.SinkProbe) and condition.service:
        clause += f" in {condition.service}"
    return clause + (f" with {values['contains']}" if vars(condition).get("contains") else "")


_CLAUSES: dict[type, str] = {
    c.OutputContains: "the output contains {text}",
    c.OutputMatches: "the output matches {pattern}",
    c.StderrContains: "stderr contains {text}",
    c.SinkProbe: "the file {path} was made",
    c.RaisedOneOf: "it raised {names}",
    c.ExitCode: "it exited with {codes}",
    c.Signal: "it was ended by signal {numbers}",
    c.SlowerThan: "it was still going after {seconds}",
    c.HttpStatus: "it answered HTTP {codes}",
    c.HttpHeader: "the response has the header {name}",
    c.JsonEquals: "the JSON at {path} is {expected}",
    c.LogContains: "{service} logged {text}",
    c.Callback: "the callback was requested",
    c.TestFails: "a named test fails",
}


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return " or ".join(map(str, value))
    # Whole, since half of a secret could no longer be found and redacted.
    return f'"{value}"' if isinstance(value, str) else shortened(json.dumps(value), 2000)


def _combined(answers: list[Answer], decisive: bool) -> Answer:
    verdicts = [answer.holds for answer in answers]
    holds = decisive if decisive in verdicts else None if None in verdicts else not decisive
    if holds:
        return Answer(True, tuple(each for answer in answers for each in answer.evidence))
    return Answer(holds, doubts=tuple(doubt for answer in answers for doubt in answer.doubts))


def _yes(says: str, source: str | None = None, excerpt: bytes = b"") -> Answer:
    return Answer(True, (Evidence(says=says, source=source, excerpt=excerpt),))


def _doubt(condition: c.Condition, reason: Reason, why: str) -> Answer:
    return Answer(None, doubts=(Fault(reason, f"it cannot be told whether {describe(condition)}: {why}"),))


def _asked(condition: c.Condition, ask: Callable[[], Answer]) -> Answer:
    try:
        return ask()
    except matching.CannotTell as doubt:
        return _doubt(condition, doubt.reason, str(doubt))


def _of_other_answer(condition: c.Condition, other: Observation) -> Answer:
    """A followed redirect, say. Its evidence names it, and marks nothing in the last answer."""
    if isinstance(condition, c.JsonEquals) and not matching.may_hold_json(other):
        return NO
    answer, where = evaluate(condition, other, None), f" (in the answer {other.ending})"
    return Answer(
        answer.holds,
        tuple(Evidence(says=each.says + where) for each in answer.evidence),
        tuple(replace(each, message=each.message + where) for each in answer.doubts),
    )


def _negated(part: c.Condition, seen: Observation | None, effects: Effects | None) -> Answer:
    inner = evaluate(part, seen, effects)
    if not inner.holds:
        return inner if inner.holds is None else _yes(f"it is not so that {describe(part)}")
    # A protective header that only a redirect has must not pass for the page's own.
    if seen and seen.other_answers and not evaluate(part, replace(seen, other_answers=()), effects).holds:
        why = "it is so for a redirect or another answer on the way, and not for the last one"
        return _doubt(part, Reason.EVIDENCE_UNREADABLE, why)
    return NO


def _found(condition: c.Condition, excerpt: bytes | None, source: str) -> Answer:
    return NO if excerpt is None else _yes(describe(condition), source, excerpt)


def _contains(condition: c.Condition, text: str | None, source: str, *searched: Output) -> Answer:
    return _found(condition, matching.find_in_streams(text or "", *searched), source)


def _of_content(condition: c.Condition, seen: Observation) -> Answer | None:
    match condition:
        case c.OutputContains(text):
            return _found(condition, matching.find_text(seen, text), "output")
        case c.OutputMatches(pattern):
            found = matching.find_regex(seen, pattern)
            return _found(condition, to_bytes(found.whole) if found else None, "output")
        case c.JsonEquals(path, expected, as_text):
            return _found(condition, matching.find_json(seen, path, expected, as_text), "output")
        case c.StderrContains(text):
            return _contains(condition, text, "stderr", seen.stderr)
        case c.SinkProbe(path, contains):
            return (
                _contains(condition, contains, f"file:{path}", seen.files[path]) if path in seen.files else NO
            )
    return None


def _of_ending(condition: c.Condition, seen: Observation) -> Answer:
    match condition:
        case c.RaisedOneOf(names):
            holds = seen.raised is not None and not set(names).isdisjoint(seen.raised.names)
        case c.ExitCode(codes):
            holds = seen.exit_code in codes
        case c.Signal(numbers):
            holds = seen.signal in numbers
        case c.HttpStatus(codes):
            holds = seen.http_status in codes
        case c.SlowerThan(seconds) if seen.elapsed < seconds <= seen.elapsed_at_most:
            message = (
                f"it passed {show_duration(seconds)} by the wall clock, but load or emulation may be "
                "the cause: run it on an idle machine, or widen the margin"
            )
            return Answer(None, doubts=(Fault(Reason.TIMED_OUT, message),))
        case c.SlowerThan(seconds):
            holds = seen.elapsed >= seconds
        case c.HttpHeader(name, contains):
            holds = matching.has_header(seen, name, contains or "")
        case _:
            raise AssertionError(f"no rule for {condition}")
    return _yes(describe(condition)) if holds else NO


def _of_effects(condition: c.Condition, effects: Effects) -> Answer:
    match condition:
        case c.Callback() if effects.callbacks:
            return _yes(f"{describe(condition)}: {effects.callbacks[0]}")
        case c.LogContains(service, text):
            return _contains(condition, text, f"log:{service}", *effects.logs.get(service, ()))
        case c.SinkProbe(path, contains, str(service)) if (service, path) in effects.files:
            return _contains(condition, contains, f"file:{service}:{path}", effects.files[service, path])
    return NO
