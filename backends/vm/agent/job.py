"""What the host asks of the agent. It travels as a marshalled dictionary."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypedDict

    class Job(TypedDict):
        # Bytes, since the guest need not share the host's idea of how to encode them.
        argv: list[bytes]
        env: dict[bytes, bytes]
        cwd: bytes
        # The owner of the data disk's files. Never root.
        uid: int
        gid: int
        max_output: int
        # The nth is found on the data disk as grants/n.
        grants: list[bytes]
        # Files of the data disk that the host's user could not read, so the child may not.
        locked: list[bytes]
        reach_ports: list[int]
        listen_ports: list[int]
        memory: int
        pids: int
        open_files: int
        disk: int
        # Those of the four limits that were asked for, and so are refusals if they cannot be set.
        asked: list[str]
