"""Every effect, by the `kind` under which conditions watch it."""

from nyx_orch.orchestrator.effects import callback, log, service_file
from nyx_orch.orchestrator.effects.base import EffectSource

EFFECTS: dict[str, type[EffectSource]] = {
    "callback": callback.Callbacks,
    "file": service_file.ServiceFiles,
    "log": log.ServiceLogs,
}
