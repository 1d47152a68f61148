"""What a git baseline costs: its tree beside git's own way to write one, and many specs beside one."""

import itertools
import json
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from benchmarks.ratios import NYX_ORCH, Ratio, Unmeasurable, command, medians
from nyx_orch.orchestrator.baselines.history.repository import Repository
from nyx_orch.orchestrator.baselines.history.snapshot import Snapshot, Today

FILES, SPECS = 3000, 10


def measure() -> Iterator[Ratio]:
    if not shutil.which("git"):
        raise Unmeasurable("there is no git")
    with tempfile.TemporaryDirectory() as folder:
        root = _repository(Path(folder, "repo").resolve())
        yield _writing(root)
        yield from _sharing(root)


def _writing(root: Path) -> Ratio:
    numbers = itertools.count()

    def ours() -> None:
        (folder := root.with_name(f"tree-{next(numbers)}")).mkdir()
        repository = Repository(root)
        Snapshot(repository, repository.commit("v1"), folder, threading.Event(), Today()).fill(".", bool)

    def worktree() -> None:
        _git(root, "worktree", "add", "--detach", f"../tree-{next(numbers)}", "v1")

    written, added = medians(ours, worktree, rounds=5)
    return Ratio(f"Writing a baseline of {FILES:,} files", "`git worktree add`", written, added)


def _sharing(root: Path) -> Iterator[Ratio]:
    """`--against` runs the passes that a baseline by `vars` does, so the difference is the tree's."""
    (root / "specs").mkdir()
    for number in range(SPECS):
        (root / "specs" / f"{number}.json").write_text(json.dumps(_spec(f"s{number}")))
    one_git, one_vars, all_git, all_vars = medians(
        *(
            command([NYX_ORCH, "apply", "--keep=0", path, *flags], root)
            for path in ("specs/0.json", "specs")
            for flags in (["--against=v1"], [])
        ),
        rounds=5,
    )
    yield Ratio(
        f"What a git baseline adds to {SPECS} specs",
        "what it adds to one",
        all_git - all_vars,
        one_git - one_vars,
        limit=2,
    )


def _spec(name: str) -> dict[str, object]:
    return {
        "apiVersion": "nyx-orch/v1",
        "kind": "Harness",
        "name": name,
        "workspace": "..",
        "vars": {"force": "none"},
        "baseline": {"vars": {"force": "open"}},
        "sandbox": {"env": {"FORCE": "{{ vars.force }}"}},
        "harness": {"lang": "sh", "invoke": 'read -r door < door; echo @PAYLOAD-"$door" @PAYLOAD-"$FORCE"'},
        "payload": "push",
        "control": "knock",
        "oracle": {"output_contains": "push-open"},
    }


def _repository(root: Path) -> Path:
    for number in range(FILES):
        (folder := root / "src" / str(number // 20)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.py").write_text(f"value = {number}\n" * 200)
    _git(root, "init")
    for door, tag in (("open", "v1"), ("shut", "v2")):
        (root / "door").write_text(f"{door}\n")
        _git(root, "add", "--all")
        _git(root, "commit", "-m", door)
        _git(root, "tag", tag)
    _git(root, "repack", "-ad")
    return root


def _git(root: Path, *arguments: str) -> None:
    settings = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid", "-c", "gc.auto=0")
    subprocess.run(["git", *settings, *arguments], cwd=root, check=True, capture_output=True)
