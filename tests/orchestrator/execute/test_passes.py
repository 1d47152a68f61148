"""From scripted steps and services to a verdict, on a clock that only waits move."""

from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from threading import Event
from types import SimpleNamespace

import pytest

from nyx_orch.backends.contract import CapturedFile, Exited, Outcome, Output
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.effects import watch
from nyx_orch.orchestrator.execute.passes import run as passes
from nyx_orch.orchestrator.execute.resources.pass_context import PassContext
from nyx_orch.orchestrator.execute.resources.scope import Lifetime
from nyx_orch.orchestrator.judge import proof
from nyx_orch.orchestrator.judge.verdict import decide
from nyx_orch.orchestrator.observations import Observation, Raised, Request
from nyx_orch.orchestrator.results import Fault, Reason, Role, Variant
from nyx_orch.orchestrator.spec.model import EnvironmentSpec
from nyx_orch.orchestrator.steps.attempt import Attempt
from support.runs import words
from support.specs import chain, harness, load

MARKER = "the-marker?>"
DENIAL = b"[Errno 13] Permission denied: '/etc/x'\n"
SHORTAGE = b"[Errno 24] Too many open files\n"
TRACEBACK = b"Traceback (most recent call last):\n"


@dataclass
class Web:
    """The service of one pass. An event is (second, what, value)."""

    events: list = field(default_factory=list)
    now: float = 0.0
    name, pid, port, url = "web", None, 1, "http://127.0.0.1:1"

    def _so_far(self, wanted):
        return [value for second, what, value in self.events if what == wanted and second <= self.now]

    def log(self):
        return (Output(b"".join(self._so_far("log")), bool(self._so_far("cut"))),)

    def peek(self, path):
        contents = self._so_far("file")
        return CapturedFile(contents[-1], len(contents)) if contents else None

    def death(self):
        return next(iter(self._so_far("death")), None)

    def stop_local(self):
        told = {key: tuple(self._so_far(key)) for key in ("limits_reached", "denials")}
        return {
            "web": Outcome(backend="", status=Exited(0), stdout=Output(), stderr=Output(), duration=0, **told)
        }

    @property
    def requests(self):
        return tuple(Output(line.encode()) for line in self._so_far("callback"))

    def forget(self):
        self.events = [event for event in self.events if event[1] != "callback"]

    def sleep(self, seconds):
        self.now += seconds

    def deadline(self, seconds, pids):
        end = self.now + seconds

        def wait(cancel, until=lambda: False):
            while self.now < end and not until():
                self.now = min(end, self.now + 0.05)

        return SimpleNamespace(
            wait=wait, left=lambda: end - self.now, was_cut_short=bool(self._so_far("load"))
        )


def does(output=b"", status=0, stderr=b"", then=(), seen=None, **attempt):
    """A step's script: what it is seen to do, and the events that follow."""
    ending = {"exit_code": status}
    if status and status >= 100:
        ending = {"http_status": status, "request": Request(service="web", method="GET", target="/")}
    output = output if isinstance(output, Output) else Output(output)
    observation = Observation(
        output=output, stderr=Output(stderr), ending=f"status {status}", **ending, **seen or {}
    )
    return Attempt(seen=observation, **attempt), then


class Scripted:
    """Stands in for a step's action, and takes the next script of its pass. With none left, it echoes."""

    together = False

    def __init__(self, action):
        self.has_sandbox, self.is_clean = action.has_sandbox, action.is_clean

    def attempt(self, context, step, inputs):
        web = context.callback
        scripts = context.environment.scripts["control" if inputs.is_control else "trigger"]
        echo = inputs.payload.data if inputs.payload else b""
        attempt, events = scripts.pop(0) if scripts else does(echo, 0 if self.has_sandbox else 200)
        web.events += [(web.now + second, what, value) for second, what, value in events]
        return attempt


TRY = {"run": ["x", "{{ payload }}"], "payload": "bad", "control": "good"}
REFUSE = TRY | {"rejected_when": {"exit_code": 3}}
ASK = {"http": {"service": "web", "path": "/{{ payload }}"}, "payload": "bad", "control": "good"}
WITNESSED = {"run": TRY["run"], "payload": "bad", "witness": "own"}
PLAIN = {"run": ["x"]}
DEAF = PLAIN | {"env": {"NYX_PREV_OUTPUT": "", "NYX_PREV_OUTPUT_PATH": ""}}
LOGGED = {"log_contains": {"service": "web", "text": MARKER}}
MADE = {"sink_probe": {"service": "web", "path": "f", "contains": "HIT"}}
JSON = {"json": {"path": "a", "equals": 1}}
SHOWN = {"output_contains": MARKER}
CUT = Output(b"half", truncated=True)
TARGETS = {}


def spec(*steps, **keys):
    service = {"command": ["x", "{{ callback_url }}"]}
    return chain(*steps or [TRY], environment={"services": {"web": service}}, **keys)


def verdict(folder, monkeypatch, written, trigger, control=(), attempts=1, lifetime=Lifetime.PASS):
    if id(written) not in TARGETS:
        (TARGETS[id(written)],) = load(folder, written).cases
    case = TARGETS[id(written)]
    steps = tuple(replace(step, action=Scripted(step.action)) for step in case.current.steps)
    target = replace(case.current, steps=steps, environment=EnvironmentSpec())
    plan = SimpleNamespace(
        target=target,
        lane=case.lane,
        variant=Variant.CURRENT,
        environment_lifetime=lifetime,
        is_shared=False,
        run_context=SimpleNamespace(cancel=Event()),
    )
    scripts = {"control": list(control), "trigger": list(trigger)}

    def open_pass(*_):
        web = Web()
        plan.run_context.cancel.wait = web.sleep
        monkeypatch.setattr(watch, "Deadline", web.deadline)
        environment = SimpleNamespace(
            services={"web": web}, ports={"web": 1}, stop_local=web.stop_local, scripts=scripts
        )
        return nullcontext(PassContext(plan, "canary", "unique", web, environment))

    monkeypatch.setattr(passes, "open_trial", lambda _: nullcontext())
    monkeypatch.setattr(passes, "open_pass_context", open_pass)
    plans = [each for role in (Role.CONTROL, Role.TRIGGER) for each in passes.plan_passes(target, role)]
    runs = passes.run_passes(plan, plans, attempts, map)
    decision = decide(runs, is_chain=True, has_witness=target.has_witness)
    doubt = decision.verdict == "not_confirmed" and proof.doubt(runs, False, is_waived=False)
    return words(doubt or decision).split()[1]


def late(what, value=True, second=0.4, **seen):
    return does(then=[(second, what, value)], **seen)


at_once = partial(late, second=0)
FIRED, SILENT, FAILED = "oracle_fired", "oracle_silent", "step_failed"
TRUNCATED, UNREADABLE, ELSEWHERE = "output_truncated", "evidence_unreadable", "marker_elsewhere"
HIT = MARKER.encode()
TOKEN = {"outputs": {"token": {"regex": "token=(.+)"}}}
HTTP_REFUSE = ASK | {"rejected_when": {"http_status": [403, 500]}}

# Each row: the reason that is wanted, a spec, the trigger's scripts, and perhaps the control's.
EFFECTS = {
    "nothing happens": (SILENT, spec(oracle=LOGGED), []),
    "a late log line": (FIRED, spec(oracle=LOGGED), [late("log", HIT)]),
    "after settle": (SILENT, spec(oracle=LOGGED), [late("log", HIT, 0.7)]),
    "in a pass that ends before the payload": (
        FAILED,
        spec(PLAIN, TRY, oracle=LOGGED),
        [at_once("log", HIT, status=1)],
    ),
    "before the payload": (SILENT, spec(PLAIN, TRY, oracle=LOGGED), [at_once("log", HIT)]),
    "a late log line of the control": ("control_fired", spec(oracle=LOGGED), [], [late("log", HIT)]),
    "a late callback": (FIRED, spec(oracle={"callback": True}), [late("callback", "GET /")]),
    "an early callback": (
        SILENT,
        spec(PLAIN, TRY, oracle={"callback": True}),
        [late("callback", "GET /", 0.001)],
    ),
    "a late file": (FIRED, spec(oracle=MADE), [late("file", Output(b"HIT"))]),
    "an old file": (SILENT, spec(PLAIN, TRY, oracle=MADE), [at_once("file", Output(b"HIT"))]),
    "a file written again": (FIRED, spec(PLAIN, TRY, oracle=MADE), [at_once("file", Output(b"HIT"))] * 2),
    "a file that only grew": (
        SILENT,
        spec(PLAIN, TRY, oracle=MADE),
        [at_once("file", Output(b"HIT")), at_once("file", Output(b"HIT."))],
    ),
    "a file that is replaced": (
        FIRED,
        spec(PLAIN, TRY, oracle=MADE),
        [at_once("file", Output(b"old")), at_once("file", Output(b"HIT."))],
    ),
    "a file that is cut": (
        TRUNCATED,
        spec(PLAIN, TRY, oracle=MADE),
        [at_once("file", Output(b"h")), at_once("file", CUT)],
    ),
    "a file that stays unreadable": (
        UNREADABLE,
        spec(PLAIN, TRY, oracle=MADE),
        [at_once("file", Output(b"", unreadable="locked"))],
    ),
    "`not` waits for what is late": (
        SILENT,
        spec(oracle={"not": LOGGED}),
        [late("log", HIT)],
        [late("log", HIT)],
    ),
    "`control_shows` waits": (SILENT, spec(control_shows=LOGGED), [], [late("log", HIT)]),
    "`control_shows` fails": ("control_failed", spec(control_shows=LOGGED), []),
    "too busy to wait": ("timed_out", spec(oracle=LOGGED), [at_once("load")]),
    "a cut log": (TRUNCATED, spec(oracle=LOGGED), [at_once("cut")]),
}
DOUBTS = {
    "cut output": (TRUNCATED, spec(), [does(CUT)]),
    "not JSON": (UNREADABLE, spec(oracle=JSON), [does(b"<p>")]),
    "a refusal need not be JSON": ("rejected", spec(REFUSE, oracle=JSON), [does(b"<p>", 3)], [does(b"<p>")]),
    "a refusal must be whole": (TRUNCATED, spec(REFUSE), [does(CUT, 3)]),
    "a refusal excuses no file": (
        UNREADABLE,
        spec(REFUSE, oracle={"sink_probe": "f"}),
        [does(status=3, seen={"files": {"f": Output(unreadable="locked")}})],
    ),
    "nor a service's": (
        UNREADABLE,
        spec(REFUSE, oracle=MADE),
        [at_once("file", Output(unreadable="locked"), status=3)],
    ),
    "stopped too soon": (
        "timed_out",
        spec(TRY | {"check": {"any": [{"exit_code": 0}, {"slower_than": 1}]}}),
        [does(status=None, seen={"elapsed": 1}, was_stopped=True)],
    ),
    "a step's own fault": ("limit_reached", spec(), [does(faults=(Fault(Reason.LIMIT_REACHED, "memory"),))]),
    "`not` of an output that never came": (
        FAILED,
        spec(TRY | TOKEN, oracle={"not": {"output_contains": "{{ steps.s0.outputs.token }}"}}),
        [does(b"none")],
        [does(b"token=abc")],
    ),
    "a `check` past a limit": (
        "limit_reached",
        spec(REFUSE | {"check": JSON}),
        [does(b"[" * 10**5, 3)],
        [does(b'{"a": 1}')],
    ),
    "a cut output is no refusal": (
        TRUNCATED,
        spec(REFUSE | TOKEN, oracle={"exit_code": 9}),
        [does(CUT, 3)],
        [does(b"token=a")],
    ),
    "an earlier step is not the last": (FAILED, spec(TRY, PLAIN), [does(b"HIT", 1)]),
    "refused before the payload": (
        FAILED,
        spec(PLAIN | {"rejected_when": {"exit_code": 3}}, TRY),
        [does(status=3)],
    ),
    "refused after the payload": (
        "rejected",
        spec(TRY, PLAIN | {"rejected_when": {"exit_code": 3}}),
        [does(), does(status=3)],
    ),
    "a clean refusal": ("rejected", spec(ASK | {"rejected_when": {"http_status": 302}}), [does(status=302)]),
    "a clean refusal before the payload": (FAILED, spec(PLAIN | {"rejected_when": SHOWN}, TRY), [does(HIT)]),
    "the control is refused": ("control_failed", spec(TRY | {"rejected_when": SHOWN}), [], [does(HIT)]),
    "and yet the trigger fires": (FIRED, spec(TRY | {"rejected_when": SHOWN}), [does(b"HIT")], [does(HIT)]),
    "the control is refused early": (
        "control_failed",
        spec(PLAIN | {"rejected_when": SHOWN}, TRY),
        [],
        [does(HIT)],
    ),
    "refused before the witness": (FAILED, spec(PLAIN | {"rejected_when": SHOWN}, WITNESSED), [does(HIT)]),
    "refused at the witness": (
        "rejected",
        spec(PLAIN, WITNESSED | {"rejected_when": SHOWN}),
        [does(), does(HIT)],
    ),
    "each payload is sent": (FIRED, harness(payload=["bad", "HIT"]), []),
    "a step with no control keeps its payload": (SILENT, spec(TRY, {"run": TRY["run"], "payload": "a"}), []),
    "there is no control": ("no_control", spec({"run": TRY["run"], "payload": "a"}), []),
    "the control fails": ("control_failed", spec(), [], [does(status=1)]),
    "broken is no refusal": (FAILED, spec(REFUSE), [does(status=3, broken="it never ran")]),
}
OBSTACLES = {
    "a late death": ("service_died", spec(), [late("death", "exit 1")]),
    "a death without settle": ("service_died", spec(settle=0), [late("death", "exit 1", 0.02)]),
    "a death after no answer": ("service_died", spec(settle=0), [late("death", "exit 1", broken="reset")]),
    "a death in the control": ("control_failed", spec(), [], [at_once("death", "exit 1")]),
    "a service reached a limit": ("limit_reached", spec(), [at_once("limits_reached", "memory")]),
    "a service was denied": ("sandbox_denied", spec(), [at_once("denials", "connect to port 25")]),
    "a step was denied": ("sandbox_denied", spec(), [does(denial="EACCES")]),
    "a refusal that logs a denial": ("sandbox_denied", spec(REFUSE), [at_once("log", DENIAL, status=3)]),
    "a clean refusal that does": (
        "sandbox_denied",
        spec(TRY | {"rejected_when": SHOWN}),
        [does(HIT, stderr=DENIAL)],
    ),
    "a failure that does": ("sandbox_denied", spec(), [does(status=1, stderr=DENIAL)]),
    "a refusal that logs a shortage": ("limit_reached", spec(REFUSE), [does(status=3, stderr=SHORTAGE)]),
    "an old denial": ("rejected", spec(PLAIN, HTTP_REFUSE), [at_once("log", DENIAL), does(status=403)]),
    "an old denial, and a server error": (
        "sandbox_denied",
        spec(PLAIN, HTTP_REFUSE),
        [at_once("log", DENIAL), does(status=500)],
    ),
    "an application's own words": (
        "rejected",
        spec(HTTP_REFUSE),
        [at_once("log", b"export: permission denied", status=403)],
    ),
    "those with a server error": (
        "sandbox_denied",
        spec(HTTP_REFUSE),
        [at_once("log", b"export: permission denied", status=500)],
    ),
    "an exception's own words": (
        "rejected",
        spec(REFUSE),
        [does(status=3, stderr=b"E: EACCES", seen={"raised": Raised(names=("E",), message="EACCES")})],
    ),
}
STRAYS = {
    "in stderr": (ELSEWHERE, spec(oracle=SHOWN), [does(stderr=HIT)]),
    "in a header": (
        ELSEWHERE,
        spec(ASK, oracle=SHOWN),
        [does(status=200, seen={"http_headers": (("A", MARKER),)})],
    ),
    "in the output": (ELSEWHERE, spec(oracle={"stderr_contains": MARKER}), [does(HIT)]),
    "not in the log": (ELSEWHERE, spec(oracle=LOGGED), [does(HIT)]),
    "escaped in the log": (ELSEWHERE, spec(oracle=LOGGED), [at_once("log", b"the-marker?&gt;")]),
    "under `any`": (ELSEWHERE, spec(oracle={"any": [{"exit_code": 9}, SHOWN]}), [does(stderr=HIT)]),
    "under `not`": (SILENT, spec(oracle={"not": SHOWN, "exit_code": 9}), [does(stderr=HIT)]),
    "where it belongs": (SILENT, spec(oracle=SHOWN | {"exit_code": 9}), [does(HIT)]),
    "where it belongs in stderr": (
        SILENT,
        spec(oracle={"stderr_contains": MARKER, "exit_code": 9}),
        [does(stderr=HIT)],
    ),
    "too short": (SILENT, spec(oracle={"output_contains": "7 bytes"}), [does(stderr=b"7 bytes")]),
    "after a short one": (
        ELSEWHERE,
        spec(oracle={"any": [{"output_contains": "HIT"}, SHOWN]}),
        [does(stderr=HIT)],
    ),
    "after one that was sent": (
        ELSEWHERE,
        spec(TRY | {"payload": "the payload"}, oracle={"any": [{"output_contains": "the payload"}, SHOWN]}),
        [does(stderr=HIT)],
    ),
    "other escapes": (SILENT, spec(oracle=SHOWN), [does(rb"&amp; %20 \n")]),
    "just long enough": (ELSEWHERE, spec(oracle={"output_contains": "8 bytes."}), [does(stderr=b"8 bytes.")]),
    "sent": (SILENT, spec(TRY | {"payload": MARKER}, oracle=SHOWN), [does(stderr=HIT)]),
    "quoted source": (SILENT, spec(oracle=SHOWN), [does(stderr=b'  File "a", line 1\n    "%s"\n' % HIT)]),
    **{
        f"as {form}": (ELSEWHERE, spec(oracle=SHOWN), [does(form.encode())])
        for form in (r"the-marker?\u003e", "the-marker%3F%3E", "dGhlLW1hcmtlcj8+", "eHRoZS1t\nYXJrZXI_Pg==")
    },
    "a traceback": ("error_swallowed", spec(), [does(stderr=TRACEBACK)]),
    "a denial in the log": ("error_swallowed", spec(), [at_once("log", DENIAL)]),
    "a traceback before the payload": (SILENT, spec(PLAIN, TRY), [at_once("log", TRACEBACK)]),
}
INPUTS = {
    "a template reads cut output": (
        TRUNCATED,
        spec(TRY, DEAF | {"run": ["x", "{{ steps.s0.stdout }}"]}),
        [does(CUT)],
    ),
    "the oracle does": (
        TRUNCATED,
        spec(TRY, DEAF, oracle={"output_contains": "x{{ steps.s0.stdout }}"}),
        [does(CUT)],
    ),
    "a program may": (TRUNCATED, spec(TRY, PLAIN), [does(CUT)]),
    "or unreadable output": (UNREADABLE, spec(TRY, PLAIN), [does(Output(unreadable="bad gzip"))]),
    "it says that it does not": (SILENT, spec(TRY, DEAF), [does(CUT)]),
    "a request has no variables": (SILENT, spec(TRY, {"http": {"service": "web", "path": "/"}}), [does(CUT)]),
    "a variable holds no NUL": (TRUNCATED, spec(TRY, PLAIN), [does(b"a\0b")]),
    "a file does": (SILENT, spec(TRY, PLAIN | {"env": {"NYX_PREV_OUTPUT": ""}}), [does(b"a\0b")]),
}
POLL = TRY | {"until": {"output_contains": "done", "within": 1, "every": 0.25}}
BUSY, DONE = does(b"busy"), does(b"done")
STEPS = {
    "it polls until done": (SILENT, spec(POLL), [BUSY, DONE], [DONE]),
    "it is never done": (FAILED, spec(POLL), [], [DONE]),
    "done, but broken": (FAILED, spec(POLL), [does(b"done", broken="reset")], [DONE]),
    "broken, then done": (SILENT, spec(POLL), [does(CUT, broken="reset"), DONE], [DONE]),
    "a later try buries no bug": (FIRED, spec(POLL), [does(b"HIT"), DONE], [DONE]),
    "nor output that was cut": (TRUNCATED, spec(POLL), [does(CUT), BUSY, DONE], [DONE]),
    "nor a failed setup": (
        "setup_failed",
        spec(POLL),
        [does(faults=(Fault(Reason.SETUP_FAILED, "no"),)), DONE],
        [DONE],
    ),
    "an earlier step polls": (SILENT, spec(POLL, PLAIN), [does(b"HIT"), DONE], [DONE]),
    "broken is not clean": (FAILED, spec(), [does(broken="it never ran")]),
    "`check` fails": (FAILED, spec(TRY | {"check": {"output_contains": "good"}}), []),
    "`check` waits for an effect": (
        SILENT,
        spec(TRY | {"check": LOGGED}),
        [late("log", HIT)],
        [late("log", HIT)],
    ),
    "a followed redirect is no refusal": (
        SILENT,
        spec(ASK | {"rejected_when": {"http_status": 302}}),
        [does(status=200, earlier=(Observation(http_status=302, is_interim=True),))],
    ),
    "stopped, whatever the oracle says": (
        "timed_out",
        spec(oracle={"exit_code": 9}),
        [does(status=1, was_stopped=True)],
    ),
}
ROWS = EFFECTS | DOUBTS | OBSTACLES | STRAYS | INPUTS | STEPS


@pytest.mark.parametrize("name", ROWS)
def test_reason(tmp_path, monkeypatch, name):
    wanted, *row = ROWS[name]
    assert verdict(tmp_path, monkeypatch, *row) == wanted


TRIED, REFUSED = spec(oracle=SHOWN), spec(REFUSE)


@pytest.mark.parametrize(
    ("middle", "wanted"),
    [
        (does(), SILENT),
        (does(HIT), FIRED),
        (does(CUT), TRUNCATED),
        (does(status=1), FAILED),
        (does(denial="EACCES"), "sandbox_denied"),
        (does(stderr=HIT), ELSEWHERE),
        (does(stderr=TRACEBACK), "error_swallowed"),
    ],
)
@pytest.mark.parametrize("lifetime", [Lifetime.PASS, Lifetime.TRIAL])
def test_a_silent_try_buries_no_other(tmp_path, monkeypatch, middle, wanted, lifetime):
    assert verdict(tmp_path, monkeypatch, TRIED, [does(), middle, does()], (), 3, lifetime) == wanted


def test_no_try_follows_one_that_fired(tmp_path, monkeypatch):
    assert verdict(tmp_path, monkeypatch, TRIED, [does(HIT), does(denial="EACCES")], attempts=2) == FIRED


def test_a_refusal_buries_no_doubt_of_an_earlier_try(tmp_path, monkeypatch):
    tries = [does(denial="EACCES"), does(status=3)]
    assert verdict(tmp_path, monkeypatch, REFUSED, tries, attempts=2) == "sandbox_denied"


@pytest.mark.parametrize("first", [does(), does(status=3)])
def test_a_try_whose_control_fails_is_no_silence(tmp_path, monkeypatch, first):
    assert (
        verdict(tmp_path, monkeypatch, REFUSED, [first], [does(), does(status=1)], 2, Lifetime.TRIAL)
        == FAILED
    )
