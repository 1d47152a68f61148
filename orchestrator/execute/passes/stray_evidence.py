"""What a pass left where the oracle does not look: its marker in another place or form, and errors."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nyx_orch.backends.contract import Output
from nyx_orch.backends.values import lazy_pattern
from nyx_orch.orchestrator.conditions.search.escapes import LEAST_MARKER, form_in
from nyx_orch.orchestrator.conditions.search.packed import contents
from nyx_orch.orchestrator.results import LoggedError, Sighting, StepRecord
from nyx_orch.orchestrator.spec.condition import Condition
from nyx_orch.orchestrator.spec.model import to_text
from nyx_orch.orchestrator.steps.process.denials import sandbox_error_in

Logs = Mapping[str, Sequence[Output]]

TRACEBACK = "a traceback"
# As Python and Node quote them.
_QUOTED_SOURCE = lazy_pattern(
    r'^([ |]*)File ".*", line \d+.*\n(?:\1 .*\n)*|^\S+:\d+\n.*\n *\^+\n', re.MULTILINE
)
_TRACEBACK = lazy_pattern(
    rb"Traceback \(most recent call last\)"
    # Node and Java; Go; Rust; Ruby; PHP.
    rb"|^[ \t]+at \S.*:\d+\)?\r?$|^goroutine \d+ \[|panicked at |^\tfrom \S+:\d+:in |Stack trace:\s+#0 "
    # A thread of Ruby's.
    rb"| terminated with exception \(report_on",
    re.MULTILINE,
)
# PHP goes on where other languages would raise.
_PHP_WARNING = lazy_pattern(rb"^(?:\[.{0,40}\] )?(?:PHP )?Warning: .* on line \d+\r?$", re.MULTILINE)


def sightings(oracle: Condition, steps: Sequence[StepRecord], logs: Logs) -> Iterator[Sighting]:
    answers = steps[-1].observations
    for number, marker in enumerate(oracle.needs.markers):
        if len(marker.text) < LEAST_MARKER:
            continue
        if any(form_in(to_text(step.payload), marker.text) for step in steps if step.payload):
            yield Sighting(number, "")
            continue
        places = {
            "the output": _text(answer.output for answer in answers),
            "stderr": _text(answer.stderr for answer in answers),
            "a header": "\n".join(": ".join(pair) for answer in answers for pair in answer.http_headers),
            "the status line or a chunk's extension": _text(answer.framing for answer in answers),
        }
        own = "stderr" if marker.stream == "stderr" else "the output"
        if marker.stream == "log":
            own = f"the log of {marker.service}"
            places[own] = _text(logs.get(marker.service, ()))
        if marker.text not in places[own]:
            found = ((place, form_in(_without_source(text), marker.text)) for place, text in places.items())
            yield from [Sighting(number, f"in {place}, {form}") for place, form in found if form][:1]


def logged_errors(steps: Sequence[StepRecord], logs: Logs) -> Iterator[LoggedError]:
    streams = [("stderr", seen.stderr) for step in steps for seen in step.observations]
    streams += [(f"the log of {name}", stream) for name, log in logs.items() for stream in log]
    for where, stream in streams:
        if name := sandbox_error_in(stream):
            yield LoggedError(name, where)
        if _TRACEBACK.search(stream.data):
            yield LoggedError(TRACEBACK, where)
        if _PHP_WARNING.search(stream.data):
            yield LoggedError("a PHP warning", where)
    if any(step.observation.is_abrupt for step in steps):
        yield LoggedError("an abrupt exit", "its code")


def _text(outputs: Iterable[Output]) -> str:
    return "\n".join(to_text(each.data) for output in set(outputs) for each in contents(output))


def _without_source(text: str) -> str:
    return _QUOTED_SOURCE.sub("", text) if '", line ' in text or "^\n" in text else text
