"""Takes Firecracker's arguments and config file, and boots what they describe under QEMU.

QEMU has no vsock that ends in a Unix socket, so a serial port leads to where Firecracker would.
"""

import argparse
import json
import os
from pathlib import Path

from nyx_orch.backends.vm.agent.channel import CHANNEL_VARIABLE, VSOCK_PORT
from nyx_orch.backends.vm.launchers import qemu
from nyx_orch.backends.vm.qemu import find_qemu

parser = argparse.ArgumentParser()
parser.add_argument("--no-api", action="store_true", required=True)
parser.add_argument("--config-file", type=Path, required=True)
parser.add_argument("--level", choices=["Error", "Warning", "Info"])
config = json.loads(parser.parse_args().config_file.read_text())

emulator = qemu.Qemu(find_qemu(), "tcg")
boot = config["boot-source"]
arguments = boot["boot_args"].split()
arguments.remove(f"{CHANNEL_VARIABLE}=vsock")
# Only what differs between the two machines.
own = ("console=", "reboot=", "tsc_early_khz=", f"{CHANNEL_VARIABLE}=")
arguments += [argument for argument in emulator.kernel_arguments() if argument.startswith(own)]

argv = emulator.boot(
    boot["kernel_image_path"], boot.get("initrd_path"), arguments, config["machine-config"]["mem_size_mib"]
)
for drive in config["drives"]:
    argv += qemu.drive(drive["drive_id"], drive["path_on_host"], read_only=drive["is_read_only"])
argv += qemu.serial_port(f"{config['vsock']['uds_path']}_{VSOCK_PORT}")
os.execv(argv[0], argv)
