"""What the host asks of the agent. Only its type is used inside, where `typing` would slow the start."""

from typing import TypedDict


class AgentJob(TypedDict):
    # Bytes, since the other side need not share the host's idea of how to encode them.
    argv: list[bytes]
    env: dict[bytes, bytes]
    cwd: bytes
    stdin: bytes
    timeout: float
    max_output: int
    open_files: int
    reach_ports: list[int]
    # The limits that were asked for, and so are refusals if they cannot be set.
    asked: list[str]
