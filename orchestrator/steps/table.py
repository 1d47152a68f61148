"""Every kind of step and every form of a harness, by the key that it reads."""

from collections.abc import Callable

from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import Step
from nyx_orch.orchestrator.steps import run
from nyx_orch.orchestrator.steps.http import call
from nyx_orch.orchestrator.steps.kind import StepKind, StepScope
from nyx_orch.orchestrator.steps.process import code
from nyx_orch.orchestrator.steps.pytest import read as pytest


def read_harness(owner: Field, scope: StepScope) -> StepKind:
    harness = owner["harness"]
    if runner := harness.one_of(*TEST_RUNNERS, required=False):
        raise harness[runner].error("a step cannot run tests", "give them a spec of `kind: Harness`")
    return HARNESS_FORMS[harness.one_of(*HARNESS_FORMS) or ""](harness, scope)


# Each is given the step.
KINDS: dict[str, Callable[[Field, StepScope], StepKind]] = {
    "run": run.read,
    "harness": read_harness,
    "http": call.read,
}

# Each is given the `harness`.
HARNESS_FORMS: dict[str, Callable[[Field, StepScope], StepKind]] = {
    "lang": code.read_harness,
}

# Forms whose tests take the place of the payload and the control, so each is given the whole spec.
TEST_RUNNERS: dict[str, Callable[[Field, StepScope], Step]] = {
    "pytest": pytest.read_tests_spec,
}
