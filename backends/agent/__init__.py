"""The agent that runs a child inside a container or a guest, and the host's end of its byte stream.

`link` and `child` run on the host. The rest runs inside too, where Python may be as old as 3.9.
"""

from pathlib import Path

# The modules of `backends` that the agent of a step needs, each after those that it imports.
STEP_MODULES = (
    *("os_errors", "view.safe_files", "view.furnishing"),
    *("agent.wire", "agent.connections", "agent.limits", "agent.tree", "agent.step"),
)


def source_of(module: str) -> str:
    return (Path(__file__).parents[1] / f"{module.replace('.', '/')}.py").read_text("utf-8")
