"""Read how a process ended, and tell the code's own doing from the sandbox's."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from nyx_orch.backends.contract import Exited, Outcome, Output, Signaled, TimedOut
from nyx_orch.env_builder.local import describe_ending
from nyx_orch.orchestrator.execute.attempt import Attempt
from nyx_orch.orchestrator.execute.scripts import Notes
from nyx_orch.orchestrator.results import Fault, Observation, Reason
from nyx_orch.orchestrator.spec.model import Script
from nyx_orch.orchestrator.spec.units import show_duration

_DENIALS = ("EACCES", "EPERM", "EROFS", "ENETUNREACH")
# Exceptions that only pass on another program's failure. The Node driver gives the second name.
_FAILED_COMMANDS = {"CalledProcessError", "CommandFailed"}
_NEVER_AWAITED = re.compile(rb"<invoke>:\d+: RuntimeWarning: coroutine '[^']*' was never awaited")
_EXHAUSTION = ("ENOMEM", "EMFILE", "ENFILE", "ENOSPC", "EDQUOT", "EFBIG", "EAGAIN")
_DENIAL_BY_NAME = re.compile(rb"\[Errno (1|13|30|101)\]|\b(EACCES|EPERM|EROFS|ENETUNREACH)\b")
# A program that is not ours to instrument tells its errno only in words.
_DENIAL_IN_WORDS = re.compile(
    rb"((?<!Error): |\()"
    rb"(?i:permission denied|operation not permitted|read-only file system|network is unreach)|"
    + _DENIAL_BY_NAME.pattern
)
_EXHAUSTION_IN_WORDS = re.compile(
    rb"Cannot allocate memory|[Oo]ut of memory|memory exhausted|Too many open files|No space left on device"
    rb"|File too large|Disk quota exceeded|Cannot fork|fork: (retry: )?Resource temp|\bMemoryError\b"
)


@dataclass(frozen=True)
class Watched:
    """What the watcher saw, and whether it ended the process."""

    elapsed: float
    was_stopped: bool = False
    timed_out: bool = False


def attempt_from(
    outcome: Outcome,
    seen: Observation,
    watched: Watched,
    script: Script | None,
    notes: Notes | None,
    timeout: float,
) -> Attempt:
    notes = notes or Notes(began=True)
    timed_out = watched.timed_out or isinstance(outcome.status, TimedOut)
    seen = _with_ending(seen, outcome, notes)
    if timed_out:
        seen = replace(seen, ending=f"still going at its timeout of {show_duration(timeout)}")
    faults = list(_obstacles(outcome, seen, timed_out))
    broken = ""
    if not notes.began:
        broken = f"the code failed before it began ({seen.ending}){_last_words(seen)}"
        if script and script.is_harness:
            faults.append(Fault(Reason.SETUP_FAILED, _setup_failure(seen, outcome)))
    elif script and script.teardown and notes.code == 0 and seen.exit_code != 0:
        broken = f"its `teardown` failed ({seen.ending}){_last_words(seen)}"
    elif _NEVER_AWAITED.search(seen.stderr.data):
        broken = "`invoke` made a coroutine and never awaited it, so that code did not run: use asyncio.run"
    return Attempt(
        seen=seen,
        faults=tuple(faults),
        broken=broken,
        was_stopped=watched.was_stopped,
        denied=_ended_in(seen, _DENIALS, _DENIAL_IN_WORDS),
        versions=notes.versions,
    )


def outcome_faults(outcome: Outcome, who: str) -> Iterator[Fault]:
    for limit in outcome.limits_reached:
        yield Fault(Reason.LIMIT_REACHED, f"{who} reached its limit on {limit.replace('_', ' ')}")
    for refusal in outcome.refusals:
        yield Fault(Reason.SANDBOX_DENIED, f"{who} was not given all that it asked for: {refusal}")


def tells_of_denial(log: Output) -> bool:
    return _DENIAL_IN_WORDS.search(log.data[-2000:]) is not None


def names_a_denial(log: bytes) -> bool:
    """Stricter, since an application may well call a refusal of its own "Permission denied"."""
    return _DENIAL_BY_NAME.search(log) is not None


def _with_ending(seen: Observation, outcome: Outcome, notes: Notes) -> Observation:
    ending, exit_code, signal = describe_ending(outcome), None, None
    match outcome.status:
        case Exited(code):
            exit_code = notes.code or code
            ending = f"exit {exit_code}{_shells_meaning(exit_code)}"
        case Signaled(number):
            signal = number
    if notes.raised:
        ending = f"raised {notes.raised.names[0]}" + (
            f": {notes.raised.message}" if notes.raised.message else ""
        )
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
    ran_out = raised and ("MemoryError" in raised.names or "can't start new thread" in raised.message)
    if ran_out or _ended_in(seen, _EXHAUSTION, _EXHAUSTION_IN_WORDS):
        yield Fault(
            Reason.LIMIT_REACHED, f"the code ran out of something that the sandbox limits ({seen.ending})"
        )


def _ended_in(seen: Observation, errnos: tuple[str, ...], in_words: re.Pattern[bytes]) -> bool:
    if seen.exit_code == 0:
        return False
    # Where the exception is known, its words may be the code's own, or the payload's.
    if seen.raised and _FAILED_COMMANDS.isdisjoint(seen.raised.names):
        return seen.raised.errno in errnos
    said = seen.stderr.data[-2000:] + (seen.raised.message.encode() if seen.raised else b"")
    return in_words.search(said) is not None


def _setup_failure(seen: Observation, outcome: Outcome) -> str:
    message = f"the harness failed before `invoke` began ({seen.ending}){_last_words(seen)}"
    if tells_of_denial(seen.stderr):
        message += "\nIf the sandbox denied a path that it needs, add that to `sandbox.allow_read`."
    return "\n".join([message, *outcome.refusals])


def _last_words(seen: Observation) -> str:
    lines = seen.stderr.last_lines(100)
    # Node prints its stack after the message, and Python before it.
    telling = [
        line for line in lines if line[:1].strip() and line != "}" and not line.startswith("Node.js v")
    ]
    errors = [line for line in telling if re.match(r"[\w.]*(Error|Exception)\b", line)]
    return f": {(errors or telling)[-1]}" if telling else ""
