"""Results as the executor would make them, and a way to put them through the reporter."""

from nyx_orch.backends.contract import Output
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.observations import Observation, Raised, Request
from nyx_orch.orchestrator.redaction import Redactor
from nyx_orch.orchestrator.report.document import Invocation, Report, Stored
from nyx_orch.orchestrator.report.entries import finished_entry, unfinished_entry
from nyx_orch.orchestrator.report.events import Finished, Started
from nyx_orch.orchestrator.report.outputs import FORMATS, Destination, Outputs
from nyx_orch.orchestrator.report.reporter import Reporter
from nyx_orch.orchestrator.results import (
    BackendUsed,
    Effect,
    Evidence,
    Fault,
    Finding,
    Location,
    Reason,
    Result,
    Revision,
    Role,
    Run,
    StepRecord,
    Subject,
    Variant,
    Verdict,
)

BACKEND = BackendUsed(name="birdcage", isolation="namespaces, Landlock and seccomp", reason="the default")
CANARY = "k3v9x2m7q1"


def subject(name, **fields):
    path = f"specs/{name}.yaml"
    defaults = {"kind": "Harness", "path": path, "location": Location(path=path, line=1)}
    return Subject(name=name, **defaults | {"expected": Verdict.NOT_CONFIRMED} | fields)


def step(payload=b"march.txt", output=b"March: 12 orders\n", *, id="harness", clean=True, earlier=(), **seen):
    seen = {"exit_code": 0, "ending": "exit 0", "elapsed": 0.004} | seen
    output = output if isinstance(output, Output) else Output(output)
    return StepRecord(
        id=id, payload=payload, observations=(*earlier, Observation(output=output, **seen)), clean=clean
    )


def control():
    return Run(role=Role.CONTROL, steps=(step(),), clean=True, versions={"python": "3.12.1"}, duration=0.02)


def firing(output=f"private note: {CANARY}\n".encode(), excerpt=CANARY.encode(), **fields):  # noqa: B008
    evidence = Evidence(says="the output contains the canary", source="output", excerpt=excerpt)
    steps = (step(b"../private/note.txt", output),)
    return Run(role=Role.TRIGGER, steps=steps, fired=True, clean=True, evidence=(evidence,), **fields)


def raising(name):
    raised = Raised(names=(name, "Exception"), message="outside the reports folder")
    stderr = Output(f'  File "app.py", line 31, in read_report\n{name}: {raised.message}\n'.encode())
    ending = f"raised {name}: {raised.message}"
    return step(
        b"../private/note.txt", b"", clean=False, exit_code=1, raised=raised, stderr=stderr, ending=ending
    )


def result(about, verdict, reason, message, *runs, **fields):
    fields = {"ok": verdict == about.expected, "backend": BACKEND, "duration": 0.05} | fields
    return Result(subject=about, verdict=verdict, reason=reason, message=message, runs=runs, **fields)


def passing(name="quiet", **about):
    trigger = Run(role=Role.TRIGGER, steps=(step(b"../x", b"no such report\n"),), clean=True)
    message = "The trigger did not fire."
    return result(
        subject(name, **about), Verdict.NOT_CONFIRMED, Reason.ORACLE_SILENT, message, control(), trigger
    )


def confirmed(name="open-bug", trigger=None, **about):
    finding = Finding(
        id="APP-12",
        title="Path traversal in report downloads",
        severity="high",
        cwe=(22,),
        location="app/files.py:31",
        references=("https://cwe.mitre.org/data/definitions/22.html",),
    )
    about = subject(name, **{"finding": finding, "location": Location(path="app/files.py", line=31)} | about)
    runs = (control(), trigger or firing())
    advice = "Fix the bug, or accept it with `expect: confirmed`."
    return result(about, Verdict.CONFIRMED, Reason.ORACLE_FIRED, "The trigger fired.", *runs, advice=advice)


def fixed(name="mended"):
    rejected = Run(
        role=Role.TRIGGER, steps=(replace(raising("PermissionError"), rejected=True),), rejected=True
    )
    before = (replace(control(), variant=Variant.BASELINE), firing(variant=Variant.BASELINE))
    revisions = (
        Revision(variant=Variant.CURRENT, repo=".", commit="9f2c41d7" * 5, dirty=True),
        Revision(variant=Variant.BASELINE, repo=".", commit="04be77a1" * 5),
    )
    about = subject(name, expected=Verdict.FIXED, matrix={"db": "sqlite"}, tags=("files",))
    message = "The trigger fires on the baseline and no longer fires."
    runs = (control(), rejected, *before)
    return result(about, Verdict.FIXED, Reason.REJECTED, message, *runs, revisions=revisions)


def inconclusive(name="undeclared"):
    hint = "rejected_when: {raised: ValueError}"
    trigger = Run(role=Role.TRIGGER, steps=(raising("ValueError"),), problem="it raised", rejection_hint=hint)
    message, advice = "The trigger raised ValueError.", f"If that is how the code refuses, add:\n  {hint}"
    runs = (control(), trigger)
    return result(subject(name), Verdict.INCONCLUSIVE, Reason.TRIGGER_FAILED, message, *runs, advice=advice)


def errored(name="typo"):
    fault = Fault(Reason.SETUP_FAILED, "setup raised ModuleNotFoundError: No module named 'ap'")
    run = Run(role=Role.CONTROL, faults=(fault,))
    return result(subject(name), Verdict.ERRORED, Reason.SETUP_FAILED, fault.message, run)


def http_step(id, target, status, body, *, payload=None, sent=(), received=()):
    request = Request(service="billing", method="GET", target=target, headers=tuple(sent))
    seen = {"request": request, "http_status": status, "http_headers": tuple(received), "exit_code": None}
    return step(payload, body, id=id, clean=status < 400, ending=f"HTTP {status}", **seen)


def chain(name="cross-tenant", token="tok-5d41402abc4b"):
    login = replace(
        http_step("login", "/login", 200, f'{{"token": "{token}"}}'.encode()), outputs={"t": token}
    )
    sent = [("Authorization", f"Bearer {token}")]
    own = http_step("export", "/invoices/ann-1", 200, b"owner: ann", payload=b"ann-1", sent=sent)
    other = http_step("export", "/invoices/bob-1", 403, b"not yours", payload=b"bob-1", sent=sent)
    effects = (
        Effect("log:billing", "log of billing", Output(f"accepted {token}\n".encode())),
        Effect("file:billing:audit", "file audit of billing", Output(f"saw {token}".encode())),
        Effect("callback", "callback", Output(b"GET /ping HTTP/1.1")),
    )
    last = step(None, b"\x89PNG\xff", id="render")
    runs = (
        Run(role=Role.CONTROL, steps=(login, own, last), clean=True, effects=effects),
        Run(
            role=Role.TRIGGER, steps=(login, replace(other, rejected=True)), rejected=True, broke_at="export"
        ),
    )
    about = subject(name, kind="Chain", step_ids=("login", "export", "render"))
    return result(
        about, Verdict.NOT_CONFIRMED, Reason.REJECTED, "Rejected at export.", *runs, broke_at="export"
    )


def one_of_each():
    return [passing(), confirmed(), fixed(), inconclusive(), errored(), chain()]


def report_of(results, *, unfinished=(), secrets=(), **invocation):
    redactor = Redactor(secrets)
    entries = [finished_entry(each, redactor) for each in results]
    entries += [unfinished_entry(subject(name), redactor) for name in unfinished]
    about = {"id": "20260102T030405Z-0a1b2c3d", "tool_version": "0.1.0", "started": "2026-01-02T03:04:05Z"}
    return Report(Invocation(**about | invocation), [Stored.of(entry) for entry in entries])


def all_formats(folder, **options):
    """Outputs that ask for `folder`/report.FORMAT in every format."""
    files = tuple(Destination(name, str(folder / f"report.{name}")) for name in FORMATS)
    return Outputs(destinations=files, **options)


def finished(index, result, secrets=()):
    return Finished(index, finished_entry(result, Redactor(secrets)))


def run_through(results, outputs=None, *, secrets=(), stopped=None, **options):
    """Report the results as `apply` would, and return the exit code."""
    subjects = [each.subject for each in results]
    with Reporter(outputs or Outputs(), subjects=subjects, redactor=Redactor(secrets), **options) as reporter:
        for index, each in enumerate(results):
            reporter.handle(Started(index))
            reporter.handle(finished(index, each, secrets))
        return reporter.close(stopped)
