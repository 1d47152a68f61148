import ast
from pathlib import Path

from nyx_orch.backends.agent import STEP_MODULES, source_of
from nyx_orch.backends.docker.agent import pack


def imports(module):
    for node in ast.parse(source_of(module)).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_all_that_the_agent_imports_is_packed_by_name():
    """What one Python version happens to import along the way, the next may not."""
    own = [
        f"docker.agent.{path.stem}" for path in Path(pack.__file__).parent.glob("*.py") if path.stem != "pack"
    ]
    wanted = {name for module in (*STEP_MODULES, *own, "errors", "host.folders") for name in imports(module)}
    assert {name for name in wanted if not name.startswith("nyx_orch.")} - set(pack.MODULES) == set()
