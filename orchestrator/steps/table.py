"""Every kind of step and every form of a harness, by the key that it reads.

All but a plain harness are imported when a spec first uses them, to keep the start quick.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import Step
from nyx_orch.orchestrator.steps.kind import StepKind, StepScope
from nyx_orch.orchestrator.steps.process import code


def _reader(module: str, name: str = "read") -> Callable[[Field, StepScope], Any]:
    return lambda field, scope: getattr(import_module(f"{__package__}.{module}"), name)(field, scope)


def read_harness(owner: Field, scope: StepScope) -> StepKind:
    harness = owner["harness"]
    if runner := harness.one_of(*TEST_RUNNERS, required=False):
        raise harness[runner].error("a step cannot run tests", "give them a spec of `kind: Harness`")
    for key in (key for key in ("junit", "only") if key in harness):
        harness[key].report(f"`{key}` goes with `tests`", "remove it")
    return HARNESS_FORMS[harness.one_of(*HARNESS_FORMS) or ""](harness, scope)


# Each is given the step.
KINDS: dict[str, Callable[[Field, StepScope], StepKind]] = {
    "run": _reader("run"),
    "harness": read_harness,
    "http": _reader("http.call"),
    "browser": _reader("browser.read"),
}

# Each is given the `harness`.
HARNESS_FORMS: dict[str, Callable[[Field, StepScope], StepKind]] = {
    "lang": code.read_harness,
    "command": _reader("command"),
}

# Forms whose tests take the place of the payload and the control, so each is given the whole spec.
TEST_RUNNERS: dict[str, Callable[[Field, StepScope], Step]] = {
    "pytest": _reader("named_tests.read", "read_pytest"),
    "tests": _reader("named_tests.read", "read_junit"),
}
