"""What many specs cost: beside the harnesses alone, beside a tenth as many, and beside reading their YAML."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.ratios import NYX_ORCH, Ratio, command, medians

SPEC = """\
apiVersion: nyx-orch/v1
kind: Harness
name: finding-{number}
expect: not_confirmed
finding: {{id: APP-{number}, severity: high, cwe: 22}}
harness:
  lang: {lang}
  invoke: {invoke}
payload: trigger-{number}
control: harmless
oracle: {{output_contains: canary}}
control_shows: {{output_contains: harmless}}
"""
INVOKE = {"python": "print(@PAYLOAD)", "sh": "echo @PAYLOAD"}
READ_YAML = """
import pathlib, yaml
for path in pathlib.Path("specs").iterdir():
    yaml.load(path.read_bytes(), yaml.CSafeLoader)
"""
# Harnesses get the plain Python beneath this venv: one that is slow to start would hide our own cost.
PYTHON = Path(sys.base_prefix, "bin", "python3")
WITH_PLAIN_PYTHON = ("env", f"PATH={PYTHON.parent}:{os.defpath}", NYX_ORCH)
# A fallback to no sandbox would flatter the figures.
APPLY = (*WITH_PLAIN_PYTHON, "apply", "specs", "--min-isolation", "os")


def measure() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as folder:
        yield _validating(suite(Path(folder, "validate"), 1000, "python"))
        yield _beside_xargs(suite(Path(folder, "python"), 500, "python"))
        # A shell starts sooner than Python, so it hides less of what grows in nyx-orch itself.
        yield from _tenfold(
            suite(Path(folder, "some"), 1000, "sh"), suite(Path(folder, "many"), 10_000, "sh")
        )


def suite(project: Path, count: int, lang: str) -> Path:
    """One spec a file, all in one folder, which is also their workspace."""
    (project / "specs").mkdir(parents=True)
    for number in range(count):
        text = SPEC.format(number=number, lang=lang, invoke=INVOKE[lang])
        (project / "specs" / f"{number}.yaml").write_text(text)
    return project


def _validating(project: Path) -> Ratio:
    ours, theirs = medians(
        command([*WITH_PLAIN_PYTHON, "validate", "specs"], project),
        command([sys.executable, "-c", READ_YAML], project),
        rounds=7,
    )
    return Ratio("`validate` of 1,000 specs", "PyYAML's C loader", ours, theirs, limit=5)


def _beside_xargs(project: Path) -> Ratio:
    (project / "words").write_text("word\n" * 1000)
    xargs = """xargs -P2 -n1 "$0" -c 'import sys; print(sys.argv[1])' < words"""
    ours, theirs = medians(
        command(APPLY, project),
        command(["sh", "-c", xargs, PYTHON], project),
        rounds=7,
        warm_up=False,
    )
    return Ratio(
        "500 Python harness specs", "`xargs -P2`, 1,000 runs with no sandbox", ours, theirs, limit=1.6
    )


def _tenfold(some: Path, many: Path) -> Iterator[Ratio]:
    """The long run is made once, between short ones."""
    costs = [cost(APPLY, project) for project in (some, some, many, some, some)]
    seconds, megabytes = costs.pop(2)
    usual = statistics.mean(taken for taken, _ in costs)
    yield Ratio("10,000 sh harness specs", "1,000 of them", seconds, usual, limit=11)
    yield Ratio("Peak memory for 10,000 specs", "500 MB", megabytes, 500, limit=1, unit="MB")


def cost(apply: Sequence[str], project: Path) -> tuple[float, float]:
    """The seconds that `apply` takes, and the megabytes of its largest process."""
    began = time.perf_counter()
    process = subprocess.Popen(apply, cwd=project, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if code := os.waitstatus_to_exitcode(status):
        raise subprocess.CalledProcessError(code, apply)
    return time.perf_counter() - began, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
