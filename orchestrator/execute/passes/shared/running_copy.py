"""One running copy of a shared environment, and what has been done to it."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Self

from nyx_orch.backends.contract import Output
from nyx_orch.env_builder.environment import Environment
from nyx_orch.orchestrator.execute.passes.run import NOT_RUN, run_pass
from nyx_orch.orchestrator.execute.passes.runner import PassPlan
from nyx_orch.orchestrator.execute.resources.environment import open_pass_context
from nyx_orch.orchestrator.execute.resources.scope import Lifetime, ResourceScope
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.results import Role, Run, StepRecord
from nyx_orch.orchestrator.spec.case import Target
from nyx_orch.orchestrator.spec.model import Action

Logs = Mapping[str, tuple[Output, ...]]


class RunningCopy:
    def __init__(self, variant_plan: VariantPlan) -> None:
        self._scope = ResourceScope(Lifetime.TRIAL, variant_plan.run_context.scope)
        self._most_output = variant_plan.target.sandbox.max_output
        # Each pass that it has had, in order, by its spec's label, its role and its index.
        self.history: dict[tuple[str, Role, int], tuple[VariantPlan, PassPlan]] = {}
        # How often, where repeats add up: refusals to a lockout, and writes to a quota.
        self.times: Counter[tuple[str, Role, int]] = Counter()
        # By service, URL and body: the steps of each spec that has sent that.
        self._senders: dict[tuple[str, str, int], set[tuple[Action, ...]]] = {}
        # The specs that have done more than read.
        self.writers: set[str] = set()
        self.environment: Environment | None = None
        self.seconds_to_start = 0.0
        self._to_start: VariantPlan | None = variant_plan
        self._starting = threading.Lock()

    def started(self) -> Self:
        """Only the first call acts. A failure to start is the result of each pass."""
        with self._starting, suppress(*NOT_RUN):
            variant_plan, self._to_start, began = self._to_start, None, time.monotonic()
            if variant_plan:
                with open_pass_context(variant_plan, self._scope) as context:
                    self.environment, self.seconds_to_start = context.environment, time.monotonic() - began
        return self

    def run(self, label: str, variant_plan: VariantPlan, plan: PassPlan) -> Run:
        run = run_pass(variant_plan, self._scope, plan, is_first=not self.history, is_last=False)
        if wrote := not only_read(run.steps):
            self.writers.add(label)
        key = label, plan.role, plan.index
        self.times[key] = self.times[key] + 1 if wrote or plan.role is Role.TRIGGER else 1
        if key not in self.history:
            self.history[key] = variant_plan, plan
            for request in _requests(run.steps):
                self._senders.setdefault(request, set()).add(_actions(variant_plan.target))
        return run

    def was_asked_before(self, target: Target, run: Run) -> bool:
        """Whether other steps have named what this pass's payload names. It may be cached since, or gone."""
        senders = (self._senders.get(request, ()) for request in _requests(from_the_payload(run)))
        return any(actions != _actions(target) for each in senders for actions in each)

    def logs(self) -> Logs:
        services = self.environment.services if self.environment else {}
        return {name: service.log() for name, service in services.items()}

    def dead(self) -> list[str]:
        services = self.environment.services if self.environment else {}
        return [name for name, service in services.items() if service.death()]

    def hindered(self) -> list[str]:
        return self.environment.hindered() if self.environment else []

    def is_worn(self) -> bool:
        """Whether the next spec needs a new one. A log that is cut would hide what that spec causes."""
        sizes = (len(stream.data) for streams in self.logs().values() for stream in streams)
        return bool(self.dead() or self.hindered()) or max(sizes, default=0) > self._most_output // 2

    def close(self) -> None:
        with self._starting, suppress(*NOT_RUN):
            self._to_start = None
            self._scope.close()


def from_the_payload(run: Run, otherwise: int = -1) -> tuple[StepRecord, ...]:
    first = next((at for at, step in enumerate(run.steps) if step.payload is not None), otherwise)
    return run.steps[first:]


def only_read(steps: tuple[StepRecord, ...]) -> bool:
    requests = (step.observations[0].request for step in steps)
    return all(request and not request.is_raw and request.method in ("GET", "HEAD") for request in requests)


def _actions(target: Target) -> tuple[Action, ...]:
    return tuple(step.action for step in target.steps)


def _requests(steps: tuple[StepRecord, ...]) -> Iterator[tuple[str, str, int]]:
    """Of each step only the first, since many are redirected to one page."""
    for step in steps:
        if request := step.observations[0].request:
            yield request.service, request.target, hash(request.body)
