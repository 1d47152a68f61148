"""200 crash files under AddressSanitizer, beside a shell loop over the built program."""

import json
import resource
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.ratios import NYX_ORCH, Ratio, Unmeasurable, medians

FILES = 200
_EXAMPLE = Path(__file__).parents[1] / "specs/crash-files"
_COMPILE = "cc -g -fsanitize=address record.c -o record"
# Over the program with the fix, and the one without. Both are built beforehand.
_LOOP = 'for program in fixed open; do for file in crashes/*; do ../$program < "$file"; done; done; true'


def measure() -> Iterator[Ratio]:
    if not shutil.which("cc"):
        raise Unmeasurable("there is no cc")
    with tempfile.TemporaryDirectory() as folder:
        project = _project(Path(folder).resolve())
        apply = [NYX_ORCH, "apply", "--keep=0", "--format=json", "--allow-write", "../count", "spec.yaml"]
        [result] = json.loads(_run(project, [], *apply))["results"]
        assert result["verdict"] == "fixed", result["message"]
        builds = len((project / "../count/builds").read_text())
        yield Ratio(
            f"Builds for {FILES} crash files and an undo", "One for each variant", builds, 2, 1, "builds"
        )

        yield from _beside_the_loop(project, "That proof, with its builds", apply, "", 2)
        # Looking up the frames' names is most of the work on both sides.
        quick = [*apply, "--env", "ASAN_OPTIONS=symbolize=0"]
        yield from _beside_the_loop(project, "The same, with no names of frames", quick, "symbolize=0", None)


def _beside_the_loop(
    project: Path, what: str, apply: list[str], options: str, limit: float | None
) -> Iterator[Ratio]:
    loop = ["env", f"ASAN_OPTIONS=detect_leaks=0:{options}", "sh", "-c", _LOOP]
    cpu: list[list[float]] = [[], []]
    contenders = partial(_run, project, cpu[0], *apply), partial(_run, project, cpu[1], *loop)
    ours, theirs = medians(*contenders, rounds=1, warm_up=False)
    yield Ratio(what, "A shell loop over both programs", ours, theirs, limit)
    yield Ratio("The same, in CPU time", "The same", *map(statistics.median, cpu))


def _project(folder: Path) -> Path:
    project = shutil.copytree(_EXAMPLE, folder / "project", ignore=shutil.ignore_patterns("crashes"))
    for made in (project / "crashes", folder / "count"):
        made.mkdir()
    for number in range(FILES):
        (project / f"crashes/{number}").write_text(f"9{number}")
    spec = (project / "spec.yaml").read_text()
    counted = spec.replace(_COMPILE, f'"{_COMPILE}; printf x >> {folder}/count/builds"')
    (project / "spec.yaml").write_text(f"{counted}sandbox: {{allow_write: [../count]}}\n")
    source = (project / "record.c").read_text()
    for name, text in (("fixed", source), ("open", source.replace("length >= size", "0"))):
        (folder / "record.c").write_text(text)
        subprocess.run([*_COMPILE.split()[:-1], name], cwd=folder, check=True)
    return project


def _run(project: Path, cpu: list[float], *argv: str) -> bytes:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(argv, cwd=project, check=True, capture_output=True)
    cpu.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
    return done.stdout
