import ast
from pathlib import Path

from nyx_orch.backends import errors
from nyx_orch.backends.docker.agent import pack
from nyx_orch.backends.host import folders
from nyx_orch.backends.view import safe_files


def imports(path):
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_all_that_the_agent_imports_is_packed_by_name():
    """What one Python version happens to import along the way, the next may not."""
    sent = {
        *Path(pack.__file__).parent.glob("*.py"),
        *(Path(module.__file__) for module in (errors, folders, safe_files)),
    }
    wanted = {name for path in sent - {Path(pack.__file__)} for name in imports(path)}
    assert {name for name in wanted if not name.startswith("nyx_orch.")} - set(pack.MODULES) == set()
