"""A case that is ready to run."""

from msgspec import Struct

from nyx_orch.backends.selection import Choice
from nyx_orch.orchestrator.baselines.source import Baselines
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.results import BackendUsed
from nyx_orch.orchestrator.spec.case import Case


class Job(Struct, frozen=True):
    case: Case
    choice: Choice
    current: VariantPlan
    # The same with `baseline.vars`, if there are any.
    with_vars: VariantPlan
    baselines: Baselines

    @property
    def backend_used(self) -> BackendUsed:
        backend = self.choice.backend
        return BackendUsed(name=backend.name, isolation=backend.isolation, reason=self.choice.reason)
