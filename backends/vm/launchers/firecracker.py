"""Firecracker's config file, and its jail."""

import json
import os
import secrets
import shutil
from dataclasses import dataclass
from pathlib import Path

from nyx_orch.backends.vm.agent.channel import VSOCK_PORT
from nyx_orch.backends.vm.guest import INITRD, KERNEL, ROOT, architecture
from nyx_orch.backends.vm.launchers.runners import with_devices_in, without_capabilities
from nyx_orch.backends.vm.machine import DATA_DISK, Launch, Machine, kernel_arguments

_CONFIG = "firecracker.json"
_VSOCK = "vsock"
# Where a connection that the guest makes arrives.
_CHANNEL = f"{_VSOCK}_{VSOCK_PORT}"
# It warns of each port that a booting kernel probes, which would push an error's cause off the console.
_OPTIONS = ("--no-api", "--config-file", _CONFIG, "--level", "Error")
_ID = "vm"
# Each jailed VM runs as a user of its own, from a range that systems leave unused.
_UIDS = range(0x7000_0000, 0x7FFE_0000)


@dataclass(frozen=True)
class Firecracker:
    program: Path
    jailer: Path | None
    emulated = False

    @property
    def label(self) -> str:
        return "jailed Firecracker" if self.jailer else "Firecracker"

    @property
    def isolation(self) -> str:
        # Its seccomp filter is not claimed: many builds have one that allows all, and none says so.
        if self.jailer:
            around = "inside its jailer"
        elif os.geteuid() == 0:
            around = "without its jailer, as root with no capabilities"
        else:
            around = "without its jailer, which needs root"
        return f"a kernel of its own and no network device, under Firecracker {around}"

    @property
    def programs(self) -> tuple[Path, ...]:
        return (self.program, self.jailer) if self.jailer else (self.program,)

    def prepare(self, machine: Machine) -> Launch:
        if self.jailer:
            return self._prepare_jail(self.jailer, machine)
        (machine.folder / _CONFIG).write_text(json.dumps(config(machine, machine.guest.folder)))
        return Launch(without_capabilities(str(self.program), *_OPTIONS), machine.folder / _CHANNEL)

    def _prepare_jail(self, jailer: Path, machine: Machine) -> Launch:
        uid = secrets.choice(_UIDS)
        program = self.program.resolve()
        jail = machine.folder / program.name / _ID / "root"
        jail.mkdir(parents=True)
        for name in machine.guest.files:
            try:
                os.link(machine.guest.folder / name, jail / name)
            except OSError:
                shutil.copy(machine.guest.folder / name, jail / name)
        (machine.folder / DATA_DISK).rename(jail / DATA_DISK)
        (jail / _CONFIG).write_text(json.dumps(config(machine, Path())))
        for name in (DATA_DISK, _CONFIG):
            os.chown(jail / name, uid, uid)
        argv = with_devices_in(
            jail,
            *(str(jailer), "--id", _ID, "--exec-file", str(program), "--uid", str(uid), "--gid", str(uid)),
            *("--chroot-base-dir", str(machine.folder), "--", *_OPTIONS),
        )
        return Launch(argv, jail / _CHANNEL, uid)


def config(machine: Machine, guest_folder: Path) -> dict[str, object]:
    """Relative paths start at Firecracker's working directory, which in a jail is the root."""
    # On x86 only a reset by the keyboard controller ends the process.
    quirks = ["reboot=k", "i8042.noaux", "i8042.nomux", "i8042.dumbkbd"] if architecture() == "x86_64" else []
    boot = {
        "kernel_image_path": str(guest_folder / KERNEL),
        "boot_args": " ".join([*kernel_arguments("ttyS0", "vsock"), *quirks]),
    }
    if machine.guest.initrd:
        boot["initrd_path"] = str(guest_folder / INITRD)
    drives = (("root", str(guest_folder / ROOT), True), ("data", DATA_DISK, False))
    return {
        "boot-source": boot,
        "drives": [
            {"drive_id": name, "path_on_host": path, "is_root_device": False, "is_read_only": read_only}
            for name, path, read_only in drives
        ],
        "machine-config": {"vcpu_count": 1, "mem_size_mib": machine.memory_mib},
        "vsock": {"guest_cid": 3, "uds_path": _VSOCK},
    }
