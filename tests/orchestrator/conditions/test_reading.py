"""What a condition means as it is written, and how it steers a run."""

import pytest

from nyx_orch.orchestrator.spec.condition import Marker, RunNeeds, WatchedEffect
from support.specs import chain, errors, load

SCRIPT = {"harness": {"lang": "python", "invoke": "pass"}}
COMMAND = {"run": ["x"]}
REQUEST = {"http": {"service": "web", "path": "/"}}
WEB = {"services": {"web": {"command": ["x", "{{ callback_url }}"]}}}
CALLBACK, LOG = WatchedEffect("callback"), WatchedEffect("log", "web")


def spec(step, oracle):
    return chain(step, oracle=oracle, environment=WEB)


@pytest.mark.parametrize(
    ("step", "oracle", "meaning", "needs"),
    [
        (COMMAND, {"exit_code": [1, 2]}, "it exited with 1 or 2", {}),
        (COMMAND, {"signal": [9, "segv"]}, "it was ended by signal 9 or 11", {}),
        (SCRIPT, {"raised": "a.B"}, "it raised a.B", {"exceptions": ("a.B",)}),
        (COMMAND, {"output_matches": "a+"}, 'the output matches "a+"', {}),
        (
            COMMAND,
            {"json": {"path": "length(a[:2])", "equals": [1]}},
            'the JSON at "length(a[:2])" is [1]',
            {},
        ),
        (REQUEST, {"http_header": {"name": "A"}}, 'the response has the header "A"', {}),
        (
            REQUEST,
            {"http_header": {"name": "A", "contains": "b"}},
            'the response has the header "A" with "b"',
            {},
        ),
        (COMMAND, {"sink_probe": "service"}, 'the file "service" was made', {"files": ("service",)}),
        (
            COMMAND,
            {"sink_probe": {"path": "f", "contains": "b"}},
            'the file "f" was made with "b"',
            {"files": ("f",)},
        ),
        (
            REQUEST,
            {"sink_probe": {"path": "f", "service": "web"}},
            'the file "f" was made in web',
            {"effects": (WatchedEffect("file", "web", "f"),)},
        ),
        (COMMAND, {"callback": True}, "the callback was requested", {"effects": (CALLBACK,)}),
        (
            COMMAND,
            {"callback": False},
            "not (the callback was requested)",
            {"effects": (CALLBACK,), "may_lapse": True},
        ),
        (
            COMMAND,
            {"log_contains": {"service": "web", "text": "a"}, "not": {"stderr_contains": "b"}},
            '"web" logged "a" and not (stderr contains "b")',
            {"effects": (LOG,), "markers": (Marker("a", "log", "web"),), "may_lapse": True},
        ),
        (
            COMMAND,
            {"any": [{"slower_than": 1}, {"slower_than": 2}, {"exit_code": 1}]},
            "(it was still going after 1s or it was still going after 2s or it exited with 1)",
            {"stop_after": 2},
        ),
    ],
)
def test_meaning_and_needs(tmp_path, step, oracle, meaning, needs):
    (case,) = load(tmp_path, spec(step, oracle)).cases
    condition = case.current.oracle.sample
    assert (condition.describe(), condition.needs) == (meaning, RunNeeds(**needs))


@pytest.mark.parametrize(
    ("written", "why"),
    [
        (spec(COMMAND, {"raised": "E"}), "could never hold for a shell or command"),
        (spec(SCRIPT, {"not": {"http_status": 200}}), "could never hold for a script"),
        (spec(SCRIPT, {"http_header": {"name": "A"}}), "could never hold for a script"),
        (spec(REQUEST, {"exit_code": 1}), "could never hold for an `http` step"),
        (spec(REQUEST, {"signal": 9}), "could never hold for an `http` step"),
        (spec(REQUEST, {"stderr_contains": "a"}), "could never hold for an `http` step"),
        (spec(REQUEST, {"sink_probe": "f"}), "has no view"),
        (spec(COMMAND, {"exit_code": 1, "signal": 9}), "cannot end with both"),
        (spec(COMMAND, {"signal": "SIGNOPE"}), "there is no signal"),
        (spec(SCRIPT, {"raised": "Error: no"}), "not the name of an exception"),
        (spec(COMMAND | {"timeout": 5}, {"slower_than": 5}), "comes first"),
        (spec(COMMAND, {"output_matches": "("}), "not a valid regular expression"),
        (spec(COMMAND, {"json": {"path": "a.[b, c]", "equals": 1}}), "cannot use"),
        (spec(COMMAND, {"json": {"path": "length(a, b)", "equals": 1}}), "cannot use"),
        (spec(COMMAND | {"until": {"within": 1}}, {"exit_code": 1}), "this condition is empty"),
        (chain(COMMAND, oracle={"callback": True}), "nothing uses `callback_url`"),
    ],
)
def test_one_that_could_never_hold_is_refused(tmp_path, written, why):
    (problem,) = errors(tmp_path, written)
    assert why in problem.message


@pytest.mark.parametrize(
    ("oracle", "says"),
    [
        ({"output_matches": "\broot\b"}, "is a backspace"),
        ({"http_header": {"name": "Location: /admin"}}, "no header can have this name"),
    ],
)
def test_a_slip_that_could_never_fire_is_refused(tmp_path, oracle, says):
    assert says in str(errors(tmp_path, spec(REQUEST, oracle)))
