"""All five reports for 1,000 results, beside the run that gave those results.

The cost of the reports is taken as that of a whole `nyx-orch report` of the run's record. That counts
a start and a reading of the record too, which `apply` does not pay, so it errs on the high side.
"""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.ratios import NYX_ORCH, Ratio, command, medians
from benchmarks.scale import APPLY

RESULTS = 1000
FORMATS = ("json", "junit", "sarif", "markdown", "html")

# Confirmed, so that each has evidence to mark and a SARIF result of its own.
SPEC = {
    "apiVersion": "nyx-orch/v1",
    "kind": "Harness",
    "finding": {"severity": "high", "cwe": 22},
    "expect": "confirmed",
    "harness": {"lang": "python", "invoke": "print(@PAYLOAD)"},
    "payload": "marker",
    "control": "harmless",
    "oracle": {"output_contains": "marker"},
}


def measure() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "specs").mkdir()
        specs = (json.dumps(SPEC | {"name": f"spec-{number}"}) for number in range(RESULTS))
        (folder / "specs/all.yaml").write_text("\n---\n".join(specs))
        run, reports = medians(
            command(APPLY, cwd=folder),
            command([NYX_ORCH, "report", *(f"--{each}=report.{each}" for each in FORMATS)], cwd=folder),
            rounds=1,
            warm_up=False,
        )
    yield Ratio("All five reports for 1,000 results", "their run", reports, run, limit=0.1)
