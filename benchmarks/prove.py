"""What `prove` costs beside plain pytest, and how often a broken undo passes for a proof."""

import json
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.ratios import NYX_ORCH, Ratio, Unmeasurable, medians

BROKEN_UNDOS = 100
_ENV = {"VIRTUAL_ENV": sys.prefix, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
# name: (the lines before its guard, the guard, the lines after it, a harmless call and its answer, a test)
_FUNCTIONS = {
    "join": (
        ["text = text.strip()", "parts = text.split('/')"],
        ["if '..' in parts:", "    raise ValueError('not a report')"],
        ["return '/'.join(['reports', *parts])"],
        "join('a{n}') == 'reports/a{n}'",
        "with pytest.raises(ValueError):\n        join('../a')",
    ),
    "escape": (
        ["text = text.replace('&', '&amp;')", "text = text.replace('<', '&lt;')"],
        ["text = text.replace('\"', '&quot;')"],
        ["return text"],
        "escape('<{n}') == '&lt;{n}'",
        "assert escape('\"') == '&quot;'",
    ),
    "status": (
        ["user, _, page = text.partition(':')", "page = page.lower()"],
        ["if page == 'admin' and user != 'root':", "    return 403"],
        ["return 200 if page else 404"],
        "status('ann:p{n}') == 200",
        "assert status('ann:admin') == 403",
    ),
    "headers": (
        ["pairs = [line.split(': ') for line in text.splitlines()]", "found = dict(pairs)"],
        ["if 'Cookie' in found:", "    del found['Cookie']"],
        ["return found"],
        "headers('A: {n}') == {{'A': '{n}'}}",
        "assert 'Cookie' not in headers('Cookie: 1')",
    ),
}
_BREAKS = (
    ("def (:", "return )", "if text"),
    ("no_such_name", "text = no_such_helper(text)", "text.no_such_method()"),
    ("raise RuntimeError('x')", "raise ValueError('x')", "assert False", "1 / 0"),
    ("return", "return text", "return 0", "return {}"),
)


def measure() -> Iterator[Ratio]:
    if not shutil.which("git"):
        raise Unmeasurable("there is no git")
    with tempfile.TemporaryDirectory() as folder:
        yield from _cost(_project(Path(folder, "cost"), "join"))
        yield _broken_undos(Path(folder))


def _cost(root: Path) -> Iterator[Ratio]:
    spent: list[list[float]] = [[], []]
    contenders = (
        partial(_run, root, NYX_ORCH, "prove", "HEAD", "--keep=0"),
        partial(_run, root, sys.executable, "-m", "pytest", "-q"),
    )
    ours, theirs = medians(*map(_counting_cpu, contenders, spent), rounds=5)
    yield Ratio(
        "`prove` on a fix that reverts cleanly", "pytest on its test and 20 controls", ours, theirs, 8
    )
    yield Ratio("The same, in CPU time", "The same", *map(statistics.median, spent))


def _counting_cpu(contender: Callable[[], object], spent: list[float]) -> Callable[[], None]:
    def counted() -> None:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        contender()
        spent.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)

    return counted


def _broken_undos(folder: Path) -> Ratio:
    """Each spec is one that `prove` wrote. Its undo keeps the guard, and breaks the code before it."""
    chance, proofs = random.Random(16), 0
    for name, (before, *_) in _FUNCTIONS.items():
        root = _project(folder / name, name)
        (root / "pytest.ini").write_text("[pytest]\naddopts = --disable-plugin-autoload\n")
        _run(root, NYX_ORCH, "prove", "HEAD", "--write", "proved")
        head = next(root.glob("proved/*.yaml")).read_text().partition("baseline:")[0]
        (root / "broken").mkdir()
        for number in range(BROKEN_UNDOS // len(_FUNCTIONS)):
            line, fault = chance.choice(before), chance.choice(_BREAKS[number % len(_BREAKS)])
            lines = [line, fault] if chance.random() < 0.5 else [fault, line]
            undo = {"file": "app.py", "replace": line, "with": "\n    ".join(lines)}
            spec = head.replace("name: ", f"name: n{number}-") + f"baseline: {json.dumps({'undo': undo})}\n"
            (root / f"broken/{number}.yaml").write_text(spec)
        # Today's code is the same for all, and has just been proved. So each that fires would be a proof.
        report = _run(root, NYX_ORCH, "apply", "broken", "--only=baseline", "--format=json", check=False)
        results = json.loads(report)["results"]
        assert {each["reason"] for each in results if not each["ok"]} == {"baseline_not_confirmed"}
        proofs += sum(each["ok"] for each in results)
    return Ratio(
        "Proofs by undos that are broken on purpose", "All those", proofs, BROKEN_UNDOS, 0.05, "undos"
    )


def _project(root: Path, name: str) -> Path:
    before, guard, after, harmless, test = _FUNCTIONS[name]
    tests = f"import pytest\nfrom app import {name}\n"
    tests += "".join(f"def test_{n}():\n    assert {harmless.format(n=n)}\n" for n in range(20))
    (root / "tests").mkdir(parents=True)
    (root / ".gitignore").write_text("__pycache__\n")
    _run(root, "git", "init")
    for body, more in (
        ([*before, *after], ""),
        ([*before, *guard, *after], f"def test_fix():\n    {test}\n"),
    ):
        (root / "app.py").write_text("\n    ".join([f"def {name}(text):", *body]) + "\n")
        (root / "tests/test_app.py").write_text(tests + more)
        _run(root, "git", "add", ".")
        _run(root, "git", "-c", "user.name=b", "-c", "user.email=b@example.invalid", "commit", "-m", "Change")
    return root


def _run(root: Path, *argv: str, check: bool = True) -> str:
    return subprocess.run(
        argv, cwd=root, env=os.environ | _ENV, check=check, capture_output=True, text=True
    ).stdout
