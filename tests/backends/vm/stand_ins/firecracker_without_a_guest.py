"""Takes Firecracker's place and its guest's: the job's command runs right here, and nothing boots."""

import marshal
import os
import socket
import subprocess
import sys

from nyx_orch.backends.vm.agent import wire

channel = socket.socket(socket.AF_UNIX)
channel.connect(f"vsock_{wire.VSOCK_PORT}")
link = wire.Link(channel.recv, channel.send, 1 << 20)
link.send(wire.READY)
argv = marshal.loads(link.receive()[2])["argv"]
link.send(wire.STARTED)
program = sys.executable if argv[0] == b"python3" else os.fsdecode(argv[0])
link.send(wire.OUTPUT, 1, subprocess.check_output([program, *argv[1:]]))
link.send(wire.ENDED, 0, wire.ENDING.pack(0, False, False, False))
channel.recv(1)
