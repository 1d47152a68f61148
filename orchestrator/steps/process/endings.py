"""Read how a process ended, and tell the code's own doing from the sandbox's."""

import re
from collections.abc import Collection, Iterator

from msgspec import Struct

from nyx_orch.backends.contract import Exited, Killed, Limit, Outcome, Output, Signaled, TimedOut
from nyx_orch.backends.os_errors import DENIALS, SHORTAGES
from nyx_orch.backends.values import lazy_pattern, replace
from nyx_orch.env_builder.local import describe_ending
from nyx_orch.orchestrator.languages.notes import Notes
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import Fault, Reason
from nyx_orch.orchestrator.spec.problems import cut_after
from nyx_orch.orchestrator.spec.units import show_duration, show_size
from nyx_orch.orchestrator.steps.attempt import Attempt
from nyx_orch.orchestrator.steps.process.denials import sandbox_error_in

# Exceptions that only pass on another program's failure. The Node driver gives the second name.
_FAILED_COMMANDS = {"CalledProcessError", "CommandFailed"}
_OUT_OF_MEMORY = {"MemoryError", "NoMemoryError", "OutOfMemoryError"}
_LONGEST_MESSAGE = 2000
_DENIALS = (*DENIALS, "EOPNOTSUPP")
_EXHAUSTION = (*SHORTAGES, "ENFILE", "EFBIG", "EAGAIN")
# As Python, Node, Java and PHP begin it, and as Ruby ends it.
_ERROR_LINE = r"(Uncaught )?[\w.\\]*(Error|Exception)\b|.*\([\w:]+Error\)$"
# How runtimes and shells say so as they give up.
_EXHAUSTION_IN_LAST_WORDS = lazy_pattern(
    rb"[Oo]ut of memory|memory exhausted|File too large|Cannot fork|fork: (retry: )?Resource temp"
    rb"|\bMemoryError\b|Allowed memory size of"
)


class Watched(Struct, frozen=True):
    """What the watcher saw, and whether it ended the process."""

    elapsed: float
    was_stopped: bool = False
    timed_out: bool = False


def attempt_from(
    outcome: Outcome, seen: Observation, watched: Watched, notes: Notes, timeout: float
) -> Attempt:
    timed_out = watched.timed_out or isinstance(outcome.status, TimedOut)
    seen = _with_ending(seen, outcome, notes)
    if timed_out:
        seen = replace(seen, ending=f"still going at its timeout of {show_duration(timeout)}")
    return Attempt(
        seen=seen,
        faults=tuple(_obstacles(outcome, seen, timed_out)),
        was_stopped=watched.was_stopped,
        denial=_denial(outcome, seen),
        versions=notes.versions,
    )


def attempt_under_memory_over(
    size: int, outcome: Outcome, seen: Observation, watched: Watched, notes: Notes, timeout: float
) -> Attempt:
    """The sandbox's limit stood at `size`, so reaching it is an answer and no obstacle."""
    if Limit.MEMORY not in outcome.limits_reached:
        measured = seen if outcome.refusals else replace(seen, memory=(0, size))
        return attempt_from(outcome, measured, watched, notes, timeout)
    others = tuple(limit for limit in outcome.limits_reached if limit is not Limit.MEMORY)
    attempt = attempt_from(
        replace(outcome, status=Killed(), limits_reached=others), seen, watched, notes, timeout
    )
    seen = replace(attempt.seen, memory=(size, float("inf")), ending=f"its memory passed {show_size(size)}")
    return replace(attempt, seen=seen, was_stopped=True)


def outcome_faults(outcome: Outcome, who: str) -> Iterator[Fault]:
    for limit in outcome.limits_reached:
        yield Fault(Reason.LIMIT_REACHED, f"{who} reached its limit on {limit.replace('_', ' ')}")
    for refusal in outcome.refusals:
        yield Fault(Reason.SANDBOX_DENIED, f"{who} was not given all that it asked for: {refusal}")


def _with_ending(seen: Observation, outcome: Outcome, notes: Notes) -> Observation:
    ending, exit_code, signal = describe_ending(outcome), None, None
    match outcome.status:
        case Exited(code):
            exit_code = notes.code or code
            ending = f"exit {exit_code}{_shells_meaning(exit_code)}"
        case Signaled(number):
            signal = number
    if notes.raised:
        shown = cut_after(notes.raised.message, _LONGEST_MESSAGE)
        ending = f"raised {notes.raised.names[0]}" + (f": {shown}" if shown else "")
    return replace(seen, exit_code=exit_code, signal=signal, raised=notes.raised, ending=ending)


def _shells_meaning(code: int) -> str:
    if 128 < code < 160:
        return f" (how a shell says that a command died of signal {code - 128})"
    return " (how a shell says that a command could not be run)" if code in (126, 127) else ""


def _obstacles(outcome: Outcome, seen: Observation, timed_out: bool) -> Iterator[Fault]:
    if timed_out:
        yield Fault(Reason.TIMED_OUT, f"the code was {seen.ending}")
    yield from outcome_faults(outcome, "the code")
    raised = seen.raised
    ran_out = raised and (raised.is_or_holds(_OUT_OF_MEMORY) or "can't start new thread" in raised.message)
    said_last = seen.stderr.data[-2000:] + _message(seen)
    gave_up = _failed_in_words(seen) and _EXHAUSTION_IN_LAST_WORDS.search(said_last)
    if ran_out or gave_up or _ended_in(outcome, seen, _EXHAUSTION):
        yield Fault(
            Reason.LIMIT_REACHED, f"the code ran out of something that the sandbox limits ({seen.ending})"
        )


def _denial(outcome: Outcome, seen: Observation) -> str:
    if outcome.denials:
        return f"the code was denied: {', '.join(outcome.denials)}"
    error = _ended_in(outcome, seen, _DENIALS)
    return f"the code met {error}" if error else ""


def _ended_in(outcome: Outcome, seen: Observation, errors: Collection[str]) -> str | None:
    """Which of these errors a process that failed has met, if any."""
    if not _failed_in_words(seen):
        return seen.raised.errno if seen.raised and seen.raised.errno in errors else None
    return (
        sandbox_error_in(outcome.stderr, errors)
        or sandbox_error_in(Output(_message(seen)), errors)
        or sandbox_error_in(outcome.stdout, errors, strictly=True)
    )


def _failed_in_words(seen: Observation) -> bool:
    """Whether only its output tells why. A known exception's words may be the code's or the payload's."""
    return seen.exit_code != 0 and not (seen.raised and _FAILED_COMMANDS.isdisjoint(seen.raised.names))


def _message(seen: Observation) -> bytes:
    return seen.raised.message.encode(errors="replace") if seen.raised else b""


def setup_failure(seen: Observation, outcome: Outcome) -> str:
    message = f"the harness failed before `invoke` began ({seen.ending}){last_words(seen)}"
    if sandbox_error_in(seen.stderr, DENIALS):
        message += "\nIf the sandbox denied a path that it needs, add that to `sandbox.allow_read`."
    return "\n".join([message, *outcome.refusals])


def last_words(seen: Observation) -> str:
    lines = seen.stderr.last_lines(100)
    # Node prints its stack after the message, and Python before it.
    telling = [
        line for line in lines if line[:1].strip() and line != "}" and not line.startswith("Node.js v")
    ]
    errors = [line for line in telling if re.match(_ERROR_LINE, line)]
    return f": {(errors or telling)[-1]}" if telling else ""
