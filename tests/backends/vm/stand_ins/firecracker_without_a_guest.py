"""Takes Firecracker's place and its guest's: the job's command runs right here, and nothing boots."""

import marshal
import os
import subprocess
import sys

from scripted_agent import ScriptedAgent

from nyx_orch.backends.agent.wire import Kind
from nyx_orch.backends.vm.agent.channel import VSOCK_PORT

agent = ScriptedAgent(f"vsock_{VSOCK_PORT}")
argv = marshal.loads(agent.job)[0]["argv"]
agent.send(Kind.STARTED)
program = sys.executable if argv[0] == b"python3" else os.fsdecode(argv[0])
agent.send(Kind.OUTPUT, 1, subprocess.check_output([program, *argv[1:]]))
agent.end()
agent.channel.recv(1)
