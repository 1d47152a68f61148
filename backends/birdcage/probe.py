"""Prove that a backend confines on this very machine, before it is trusted."""

import tempfile
from pathlib import Path

from nyx_orch.backends.contract import Backend, Exited, RunOptions
from nyx_orch.backends.errors import BackendUnavailable
from nyx_orch.backends.host.folders import remove_tree, temporary_folder

# Shell builtins only, so that one process does it all.
_SCRIPT = """
read -r word < inside && echo "$word" >> inside || exit 1
read -r word < "$1" && echo read
echo changed >> "$1"
echo confined
"""


def prove_confinement(backend: Backend) -> None:
    folder = Path(tempfile.mkdtemp(prefix="probe-", dir=temporary_folder()))
    try:
        inside, outside = folder / "workspace" / "inside", folder / "outside"
        inside.parent.mkdir()
        for canary in (inside, outside):
            canary.write_text("canary\n")
        options = RunOptions(argv=("/bin/sh", "-c", _SCRIPT, "sh", str(outside)), workspace=inside.parent)
        outcome = backend.start(options, backend.new_layout()).reap()
        if outcome.status != Exited(0):
            said = outcome.stderr.data.decode(errors="replace").strip()
            raise BackendUnavailable(f"a trial run failed: {said or outcome.status}")
        if outcome.stdout.data != b"confined\n" or {inside.read_text(), outside.read_text()} != {"canary\n"}:
            raise BackendUnavailable("a trial run reached a file outside its view")
    finally:
        remove_tree(folder)
