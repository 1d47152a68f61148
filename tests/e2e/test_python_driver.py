"""The Python driver's shortcuts change nothing that a harness can see, on our Python or another."""

import os
import sys
from pathlib import Path

import pytest

from nyx_orch.orchestrator.execute.bytecode import WORTHWHILE_FROM
from support.host import conda_python
from support.specs import harness, outcome, run_one, run_table

FIRED = "confirmed oracle_fired"
NO_SETUP = "errored setup_failed"


def holds(expression, setup=None):
    code = f"import sys\nif @PAYLOAD == 'bad' and ({expression}): print('HIT')"
    return harness(code, code={"setup": setup} if setup else None)


CASES = {
    "no-tracer-is-left": (FIRED, holds("sys.gettrace() is None")),
    "no-filter-is-left": (FIRED, holds("not warnings.warn('only a warning')", "import warnings")),
    "code-runs-once": (
        FIRED,
        holds("open('log').read() == 'x'", "print('x', end='', file=open('log', 'a'))"),
    ),
    "nested-code-is-named": (
        FIRED,
        holds("A.f().__code__.co_filename == '<setup>'", "class A:\n def f(): return lambda: 1"),
    ),
    "a-docstring-stays-first": (FIRED, holds("__doc__ == 'about'", "'about'")),
    "futures-work": (FIRED, holds("f", "from __future__ import annotations\ndef f(x: Missing): pass")),
    "no-future-is-inherited": (NO_SETUP, holds("True", "def f(x: Missing): pass\nf.__annotations__")),
    "a-coding-line-is-obeyed": (FIRED, holds("len(word) == 2", "# coding: cp1252\nword = '\u00e9'")),
    "only-a-comment": (FIRED, holds("True", "# nothing yet")),
    "a-warning": (FIRED, holds("len(sys.argv) is 1")),
    "a-syntax-error": (NO_SETUP, holds("1 +")),
    "an-error-of-the-compiler": (NO_SETUP, holds("True", "print('HIT')\nreturn")),
    "a-traceback": ("errored control_failed", harness("def f(x):\n    raise KeyError(x)\nf(@PAYLOAD)")),
}


@pytest.fixture(scope="module", params=["ours", "conda's"])
def path(request):
    python = f"{sys.base_prefix}/bin/python3" if request.param == "ours" else conda_python()
    return os.pathsep.join([str(Path(python).parent), os.defpath])


def stderr_of(result):
    return result["runs"][0]["steps"][0]["stderr"]["text"]


def test_code_is_compiled_as_by_compile(tmp_path, path):
    results = run_table(tmp_path, CASES, env={"PATH": path})
    assert {name: outcome(result) for name, result in results.items()} == {
        name: wanted for name, (wanted, _) in CASES.items()
    }
    assert stderr_of(results["a-warning"]).count("SyntaxWarning") == 1
    assert stderr_of(results["a-warning"]).startswith("<invoke>:2: SyntaxWarning")
    assert 'File "<invoke>", line 2' in stderr_of(results["a-syntax-error"])
    assert 'File "<invoke>", line 2, in f\n    raise KeyError(x)' in stderr_of(results["a-traceback"])
    assert "_nyx_driver" not in stderr_of(results["a-traceback"])


def test_in_a_large_suite_every_python_gets_its_drivers_compiled(tmp_path, path):
    spec = harness(
        "import os, sitecustomize, _nyx_driver\n"
        "if all(os.path.exists(module.__cached__) for module in (sitecustomize, _nyx_driver)):\n"
        "    assert @PAYLOAD != 'last'",
        payload=[*map(str, range(WORTHWHILE_FROM)), "last"],
        oracle={"raised": "AssertionError"},
    )
    result = run_one(tmp_path, spec, "--jobs", "1", env={"PATH": path})
    assert outcome(result) == FIRED
    assert all(run["clean"] for run in result["runs"][:-1])
    assert "_nyx_driver" not in result["runs"][-1]["steps"][0]["stderr"]["text"].replace(
        "sitecustomize, _nyx_driver", ""
    )
