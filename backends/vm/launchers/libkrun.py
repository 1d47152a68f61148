"""The request to libkrun's runner. The library takes over the process that calls it, so it gets its own."""

import json
from dataclasses import dataclass
from pathlib import Path

from nyx_orch.backends.vm.agent.channel import CHANNEL_VARIABLE, PORT_NAME
from nyx_orch.backends.vm.guest import INIT, ROOT
from nyx_orch.backends.vm.launchers.runners import own_program
from nyx_orch.backends.vm.machine import DATA_DISK, Launch, Machine

_RUNNER = Path(__file__).with_name("libkrun_runner.py")
_REQUEST = "libkrun.json"
_CHANNEL = "channel"


@dataclass(frozen=True)
class Libkrun:
    library: Path | None
    # The operator's own, in place of ours.
    runner: Path | None
    label = "libkrun"
    emulated = False

    @property
    def isolation(self) -> str:
        runner = f"the runner {self.runner}" if self.runner else "a confined runner"
        return f"a kernel of its own, no network device and no shared folder, under libkrun in {runner}"

    @property
    def programs(self) -> tuple[Path, ...]:
        return tuple(filter(None, (self.runner or _RUNNER, self.library)))

    def prepare(self, machine: Machine) -> Launch:
        request = {
            "library": self.library and str(self.library),
            "memory_mib": machine.memory_mib,
            "root_disk": str(machine.guest.folder / ROOT),
            "data_disk": DATA_DISK,
            # These two go on the kernel's command line unescaped, so nothing of a spec's is in them.
            "init": INIT,
            "env": [f"{CHANNEL_VARIABLE}=serial"],
            "port_name": PORT_NAME,
            "channel": _CHANNEL,
        }
        (machine.folder / _REQUEST).write_text(json.dumps(request))
        runner = (str(self.runner),) if self.runner else own_program(_RUNNER.stem, "main")
        return Launch((*runner, _REQUEST), machine.folder / _CHANNEL)
