"""QEMU's command line."""

import re
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nyx_orch.backends.vm.agent.channel import PORT_NAME
from nyx_orch.backends.vm.guest import KERNEL, ROOT, architecture
from nyx_orch.backends.vm.launchers.runners import without_capabilities
from nyx_orch.backends.vm.machine import DATA_DISK, Launch, Machine, kernel_arguments

_CHANNEL = "channel"
_SECCOMP = "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny"


@dataclass(frozen=True)
class Qemu:
    program: Path
    accelerator: str

    @property
    def emulated(self) -> bool:
        return self.accelerator == "tcg"

    @property
    def label(self) -> str:
        return f"QEMU with {self.accelerator.upper()}"

    @property
    def isolation(self) -> str:
        if self.emulated:
            return (
                "a kernel of its own and no network device, under QEMU's emulation, "
                "which is slow and which QEMU does not count as a security boundary"
            )
        return f"a kernel of its own and no network device, under {self.label}"

    @property
    def programs(self) -> tuple[Path, ...]:
        return (self.program,)

    def prepare(self, machine: Machine) -> Launch:
        guest = machine.guest
        argv = without_capabilities(
            *self.boot(guest.folder / KERNEL, guest.initrd, self.kernel_arguments(), machine.memory_mib),
            *drive("root", guest.folder / ROOT, read_only=True),
            *drive("data", Path(DATA_DISK), read_only=False),
            *serial_port(_CHANNEL),
        )
        return Launch(argv, machine.folder / _CHANNEL)

    def kernel_arguments(self) -> list[str]:
        if architecture() != "x86_64":
            return kernel_arguments("ttyAMA0", "serial")
        # Under emulation the kernel's calibration of its clock can hang, so it is told the rate.
        clock = [f"tsc_early_khz={_counter_khz()}"] if self.emulated else []
        return [*kernel_arguments("ttyS0", "serial"), "reboot=t", "pci=off", *clock]

    def boot(self, kernel: Path, initrd: Path | None, arguments: list[str], memory_mib: int) -> list[str]:
        """The command line of a machine that has a console and no other device."""
        if architecture() == "x86_64":
            # Enough for today's wheels. Every further extension makes emulation slower.
            board, emulated_processor = "microvm,acpi=on,rtc=on", "Nehalem-v1,+rdrand"
        else:
            board, emulated_processor = "virt", "cortex-a72"
        return [
            str(self.program),
            *("-machine", board, "-accel", self.accelerator, "-m", str(memory_mib)),
            *("-cpu", emulated_processor if self.emulated else "host"),
            *("-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio"),
            *(("-sandbox", _SECCOMP) if sys.platform == "linux" else ()),
            *("-kernel", str(kernel), "-append", " ".join(arguments)),
            *(("-initrd", str(initrd)) if initrd else ()),
        ]


def drive(name: str, image: Path, *, read_only: bool) -> list[str]:
    access = "readonly=on" if read_only else "cache=unsafe"
    source = f"id={name},if=none,format=raw,{access},file.filename={str(image).replace(',', ',,')}"
    return ["-drive", source, "-device", f"virtio-blk-device,drive={name}"]


def serial_port(socket_path: str) -> list[str]:
    return [
        *("-chardev", f"socket,id=agent,path={socket_path}"),
        *("-device", "virtio-serial-device,max_ports=2"),
        *("-device", f"virtserialport,chardev=agent,name={PORT_NAME}"),
    ]


def _counter_khz() -> int:
    """An emulated time-stamp counter is the host's own. A wrong rate would stretch the guest's seconds."""
    with suppress(OSError):
        # On x86 Linux derives BogoMIPS from that rate, and it does not move with the processor's speed.
        if found := re.search(r"bogomips\s*: ([\d.]+)", Path("/proc/cpuinfo").read_text()):
            return round(float(found[1]) * 500)
    return 2_000_000
