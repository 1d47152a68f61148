"""What a pass left where the oracle does not look: its marker in another place or form, and errors."""

import base64
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from urllib.parse import unquote, unquote_plus

from nyx_orch.backends.contract import Output
from nyx_orch.backends.values import lazy_pattern
from nyx_orch.orchestrator.results import LoggedError, Sighting, StepRecord
from nyx_orch.orchestrator.spec.condition import Condition
from nyx_orch.orchestrator.spec.model import to_bytes, to_text
from nyx_orch.orchestrator.steps.process.denials import sandbox_error_in

Logs = Mapping[str, Sequence[Output]]

TRACEBACK = "a traceback"
# Anything shorter turns up by chance.
_LEAST_MARKER = 8
_JSON_ESCAPE = lazy_pattern(r'\\(?:u([0-9a-fA-F]{4})|(["\\/bfnrt]))')
_JSON_CHARACTERS = {"b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
# As Python and Node quote them.
_QUOTED_SOURCE = lazy_pattern(
    r'^([ |]*)File ".*", line \d+.*\n(?:\1 .*\n)*|^\S+:\d+\n.*\n *\^+\n', re.MULTILINE
)
_TRACEBACK = lazy_pattern(
    rb"Traceback \(most recent call last\)"
    # Node and Java; Go; Rust; Ruby; PHP.
    rb"|^[ \t]+at \S.*:\d+\)?\r?$|^goroutine \d+ \[|panicked at |^\tfrom \S+:\d+:in |Stack trace:\s+#0 ",
    re.MULTILINE,
)


def sightings(oracle: Condition, steps: Sequence[StepRecord], logs: Logs) -> Iterator[Sighting]:
    answers = steps[-1].observations
    for number, marker in enumerate(oracle.needs.markers):
        if len(marker.text) < _LEAST_MARKER:
            continue
        if any(_form_in(to_text(step.payload), marker.text) for step in steps if step.payload):
            yield Sighting(number, "")
            continue
        places = {
            "the output": "\n".join(to_text(answer.output.data) for answer in answers),
            "stderr": "\n".join(to_text(answer.stderr.data) for answer in answers),
            "a header": "\n".join(value for answer in answers for _, value in answer.http_headers),
        }
        own = "stderr" if marker.stream == "stderr" else "the output"
        if marker.stream == "log":
            own = f"the log of {marker.service}"
            places[own] = "\n".join(to_text(stream.data) for stream in logs.get(marker.service, ()))
        if marker.text not in places[own]:
            found = ((place, _form_in(_without_source(text), marker.text)) for place, text in places.items())
            yield from [Sighting(number, f"in {place}, {form}") for place, form in found if form][:1]


def logged_errors(steps: Sequence[StepRecord], logs: Logs) -> Iterator[LoggedError]:
    streams = [("stderr", seen.stderr) for step in steps for seen in step.observations]
    streams += [(f"the log of {name}", stream) for name, log in logs.items() for stream in log]
    for where, stream in streams:
        if name := sandbox_error_in(stream):
            yield LoggedError(name, where)
        if _TRACEBACK.search(stream.data):
            yield LoggedError(TRACEBACK, where)


def _without_source(text: str) -> str:
    return _QUOTED_SOURCE.sub("", text) if '", line ' in text or "^\n" in text else text


def _form_in(text: str, marker: str) -> str | None:
    """How the text holds the marker, if it does."""
    if marker in text:
        return "as written"
    for form, sign, decode in _ESCAPES:
        if sign in text and marker in decode(text):
            return form
    # Base64 is often wrapped, and has a second alphabet for URLs.
    joined = text.replace("\n", "").replace("\r", "").replace("-", "+").replace("_", "/")
    return "in base64" if any(part in joined for part in _in_base64(to_bytes(marker))) else None


def _in_base64(data: bytes) -> Iterator[str]:
    """The characters that stand for these bytes alone, at each of the three offsets."""
    for offset in range(3):
        yield base64.b64encode(bytes(offset) + data).decode()[
            -(-offset * 4 // 3) : (offset + len(data)) * 4 // 3
        ]


def _from_json(text: str) -> str:
    def character(found: re.Match[str]) -> str:
        return chr(int(found[1], 16)) if found[1] else _JSON_CHARACTERS.get(found[2], found[2])

    # The round trip joins surrogate pairs.
    return _JSON_ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _from_html(text: str) -> str:
    import html

    return html.unescape(text)


_ESCAPES: tuple[tuple[str, str, Callable[[str], str]], ...] = (
    ("in JSON escapes", "\\", _from_json),
    ("in HTML escapes", "&", _from_html),
    ("in URL escapes", "%", unquote),
    ("in URL escapes", "+", unquote_plus),
    ("in UTF-16 or UTF-32", "\0", lambda text: text.replace("\0", "")),
)
