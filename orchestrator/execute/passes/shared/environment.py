"""The running copies that a group of specs shares: one of today's code, and a few of baselines."""

import threading
from collections.abc import Hashable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field

from nyx_orch.orchestrator.clock import Deadline
from nyx_orch.orchestrator.execute.passes.shared.running_copy import Logs, RunningCopy
from nyx_orch.orchestrator.execute.resources.groups import environment_key
from nyx_orch.orchestrator.execute.resources.scope import Lifetime, Resource
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan


@dataclass
class SpecState:
    """What is known of one spec here, from its first trial until it leaves."""

    has_run: bool = False
    today: RunningCopy | None = None
    # The keys of the baselines that it has run on.
    baselines: dict[Hashable, None] = field(default_factory=dict)
    # What today's services had logged before its first trigger.
    logged_before: Logs | None = None
    # The end of `settle`, after its last silent trigger.
    settled: Deadline | None = None
    # Whether a silent trigger ran to its end, so that a logged error may be what kept it silent.
    went_through: bool = False
    # Why its result may not be that of a fresh environment.
    doubt: str = ""
    # The next spec needs new copies.
    needs_restart: bool = False


class SharedEnvironment:
    """Whoever uses it holds its `lock`, so there is one pass at a time."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.states: dict[str, SpecState] = {}
        self._today: RunningCopy | None = None
        self._baselines: dict[Hashable, RunningCopy] = {}
        # Baselines may be started ahead, while a pass holds `lock`.
        self._listing = threading.Lock()
        # Earlier copies of today's code, on which a spec still waits out `settle`.
        self._retired: list[RunningCopy] = []

    @staticmethod
    def of(today: VariantPlan) -> "SharedEnvironment":
        target = today.target
        withheld = tuple(map(today.withheld, (target.workspace, *target.folders.values())))
        key = ("environment", today.backend, today.compose_services, withheld)
        scope = today.run_context.group_scope(environment_key(target))
        return scope.get(Resource(Lifetime.GROUP, key, lambda _: closing(SharedEnvironment())))

    def today(self, state: SpecState, variant_plan: VariantPlan) -> RunningCopy:
        if not state.today:
            if self._today and self._today.is_worn():
                self.retire()
            state.today = self._today = self._today or RunningCopy(variant_plan)
        return state.today.started()

    def baseline(self, state: SpecState, variant_plan: VariantPlan) -> RunningCopy:
        stand_ins = variant_plan.stand_ins
        key = environment_key(variant_plan.target), *stand_ins.folders.items(), *stand_ins.files.items()
        with self._listing:
            if key not in state.baselines and key in self._baselines and self._baselines[key].is_worn():
                self._baselines.pop(key).close()
            if not (copy := self._baselines.get(key)):
                # A search goes through many. The next spec will start where this one did.
                used = list(state.baselines)
                for other in self._baselines.keys() - {*used[:1], *used[-1:]}:
                    self._baselines.pop(other).close()
                copy = self._baselines[key] = RunningCopy(variant_plan)
            state.baselines[key] = None
        return copy.started()

    def retire(self) -> None:
        """From now on specs get new copies. One that did not start is not tried again."""
        if self._today and self._today.environment:
            self._retired.append(self._today)
            self._today = None
        with self._listing:
            while self._baselines:
                self._baselines.popitem()[1].close()
        self.close_unused()

    def close_unused(self) -> None:
        for copy in set(self._retired) - {state.today for state in self.states.values()}:
            self._retired.remove(copy)
            copy.close()

    def close(self) -> None:
        with ExitStack() as closing_all:
            for copy in filter(None, (self._today, *self._retired, *self._baselines.values())):
                closing_all.callback(copy.close)
