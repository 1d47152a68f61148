"""The agent's side of the wire, for scripts that stand in for a guest."""

import socket

from nyx_orch.backends.agent.wire import ENDING, HEADER, Kind


class ScriptedAgent:
    def __init__(self, path):
        self.channel = socket.socket(socket.AF_UNIX)
        self.channel.connect(path)
        self.send(Kind.READY)
        self.job = self.receive()[2]

    def send(self, kind, number=0, payload=b""):
        self.channel.sendall(HEADER.pack(kind, number, len(payload)) + payload)

    def receive(self):
        kind, number, size = HEADER.unpack(self.channel.recv(HEADER.size, socket.MSG_WAITALL))
        return kind, number, self.channel.recv(size, socket.MSG_WAITALL) if size else b""

    def end(self, code=0):
        self.send(Kind.ENDED, 0, ENDING.pack(code, *[0] * 6))
