"""How soon the command answers."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.ratios import NYX_ORCH, Ratio, command, medians

SPEC = """\
apiVersion: nyx-orch/v1
kind: Harness
name: trivial
expect: not_confirmed
harness: {lang: python, invoke: print(@PAYLOAD)}
payload: bad
control: good
oracle: {output_contains: "{{ canary }}"}
"""


def measure() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "spec.yaml").write_text(SPEC)
        # Outside the venv, whose editable install would slow the bare start and flatter us.
        bare_python = command([Path(sys.executable).resolve(), "-c", "pass"])
        bare, usage, applied = medians(
            bare_python,
            command([NYX_ORCH, "--help"]),
            command([NYX_ORCH, "apply", "spec.yaml"], folder),
            rounds=21,
        )
    yield Ratio("`--help`", "bare Python's start", usage, bare, 5)
    yield Ratio("`apply` of one trivial spec", "bare Python's start", applied, bare, 25)
