"""`python -m benchmarks [NAME...]` prints the table of docs/performance.md, and fails on a missed limit."""

import importlib
import os
import pkgutil
import sys
from pathlib import Path

from benchmarks.ratios import Ratio, Unmeasurable, table


def main(names: list[str]) -> int:
    # An installed nyx-orch is compiled already, so a checkout must be allowed to keep its bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    ratios: list[Ratio] = []
    for name in names or [found.name for found in pkgutil.iter_modules([str(Path(__file__).parent)])]:
        module = None if name == "__main__" else importlib.import_module(f"benchmarks.{name}")
        if measure := getattr(module, "measure", None):
            print(f"measuring {name}", file=sys.stderr)
            try:
                ratios += measure()
            except Unmeasurable as lack:
                print(f"skipped {name}: {lack}", file=sys.stderr)
    print(table(ratios))
    return 0 if all(ratio.holds for ratio in ratios) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
