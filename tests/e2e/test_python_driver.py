"""A Python harness runs as a script would, and all of it runs, on our Python or another."""

import os
import sys
from pathlib import Path

import pytest

from support.host import conda_python
from support.specs import chain, harness, outcome, run_table

FIRED = "confirmed oracle_fired"
NO_SETUP = "errored setup_failed"


def holds(expression, setup=None):
    code = f"import sys\nif @PAYLOAD == 'bad' and ({expression}): print('HIT')"
    return harness(code, code={"setup": setup} if setup else None)


CASES = {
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


UNRUN = "inconclusive trigger_failed"
LIBRARY = {
    "lib.py": """
        import __main__
        hasattr(__main__, 'get_ipython')
        async def check(text): pass
        async def stream():
            yield
        def forgets(text): check(text)
        def show(text): print('HIT' * (text == 'bad'))
    """,
    "guarded.py": """
        import multiprocessing
        def show(text): print(MARK * (text == 'bad'))
        MARK = 'HIT'
        if __name__ == '__main__':
            with multiprocessing.get_context('spawn').Pool(1) as pool:
                pool.map(show, [@PAYLOAD])
    """,
}


def on_trigger(code, **keys):
    setup = "import asyncio, lib, re, socket, warnings"
    return harness(f"if @PAYLOAD == 'bad': {code}", code={"setup": setup}, **keys)


def in_child(method, setup="", invoke="", target="show"):
    start = f"child = multiprocessing.get_context('{method}').Process(target={target}, args=[@PAYLOAD])"
    lines = [invoke, start, "child.start()", "child.join()"]
    return harness("\n".join(lines), code={"setup": f"import multiprocessing\n{setup}"})


SHOW = "def show(text): print(MARK * (text == 'bad'))"
ONCE = "open('once', 'x').close()"
GROUP = "raise ExceptionGroup('a', [ValueError(), ExceptionGroup('b', [KeyError()])])"
WHOLE = {
    "dropped-by-a-library": (UNRUN, on_trigger("lib.forgets('x')")),
    "held": (UNRUN, on_trigger("answer = lib.check('x')")),
    "filtered": (UNRUN, on_trigger("warnings.simplefilter('ignore'); lib.check('x')")),
    "task-with-no-loop": (UNRUN, on_trigger("task = asyncio.new_event_loop().create_task(lib.check('x'))")),
    "in-a-command": (
        "errored control_failed at s0",
        chain(
            {
                "run": ["python3", "-c", "import lib; lib.check(1)", "{{ payload }}"],
                "payload": 1,
                "control": 0,
            }
        ),
    ),
    "generator": (UNRUN, on_trigger("(print('HIT') for _ in 'x')")),
    "held-generator": (UNRUN, on_trigger("rows = (print('HIT') for _ in 'x')")),
    "async-generator": (UNRUN, on_trigger("lib.stream()")),
    "partly-iterated": (
        "not_confirmed oracle_silent",
        on_trigger("rows = (each for each in 'xy'); next(rows)", expect="not_confirmed"),
    ),
    "iterated": (FIRED, on_trigger("list(print('HIT') for _ in 'x')")),
    "awaited": (FIRED, on_trigger("asyncio.run(lib.check('x')); print('HIT')")),
    "top-level-await": (FIRED, on_trigger("await asyncio.sleep(0); print('HIT')")),
    "await-raises": (
        FIRED,
        on_trigger("await asyncio.wait_for(asyncio.Event().wait(), 0)", oracle={"raised": "TimeoutError"}),
    ),
    "await-forgotten": (UNRUN, on_trigger("await asyncio.sleep(0); lib.check('x')")),
    "task-left": (UNRUN, on_trigger("asyncio.create_task(asyncio.sleep(60)); await asyncio.sleep(0)")),
    "task-cancelled": (
        "not_confirmed oracle_silent",
        on_trigger(
            "t = asyncio.create_task(asyncio.sleep(60)); await asyncio.sleep(0); t.cancel()",
            expect="not_confirmed",
        ),
    ),
    "one-loop": (
        FIRED,
        harness(
            "await job; print('HIT' * (@PAYLOAD == 'bad'))",
            code={
                "setup": "from asyncio import *; job = create_task(sleep(0.01)); await sleep(0)",
                "teardown": "await job",
            },
        ),
    ),
    "closed": (
        "not_confirmed oracle_silent",
        on_trigger("lib.check('x').close()", expect="not_confirmed"),
    ),
    "spawn-from-setup": (FIRED, in_child("spawn", setup=f"MARK = 'HIT'\n{SHOW}")),
    "spawn-from-invoke": (FIRED, in_child("spawn", invoke=f"{SHOW}\nMARK = 'HIT'\n{ONCE}")),
    "forkserver": (FIRED, in_child("forkserver", invoke=f"MARK = 'HIT'\n{SHOW}")),
    "spawn-from-the-project": (FIRED, in_child("spawn", setup=f"import lib\n{ONCE}", target="lib.show")),
    "spawn-from-a-file": (FIRED, harness(None, code={"file": "guarded.py"})),
    "child-cannot-load": ("errored control_failed", in_child("spawn", setup=f"{ONCE}\n{SHOW}")),
    "alias": (FIRED, on_trigger("re.compile('(')", oracle={"raised": "re.error"})),
    "bare-alias": (FIRED, on_trigger("re.compile('(')", oracle={"raised": "error"})),
    "alias-elsewhere": (FIRED, on_trigger("raise TimeoutError", oracle={"raised": "socket.timeout"})),
    "builtin-alias": (FIRED, on_trigger("open('absent')", oracle={"raised": "IOError"})),
    "abrupt-exit": ("inconclusive error_swallowed", on_trigger("import os; os._exit(0)")),
    "in-a-group": (FIRED, on_trigger(GROUP, oracle={"raised": "LookupError"})),
    "part-of-a-group": (UNRUN, on_trigger(GROUP, rejected_when={"raised": "ValueError"})),
    "all-of-a-group": (
        "not_confirmed rejected",
        on_trigger(GROUP, rejected_when={"raised": ["ValueError", "KeyError"]}, expect="not_confirmed"),
    ),
    "no-alias": (UNRUN, on_trigger("open('absent')", rejected_when={"raised": ["error", "re.error"]})),
}


def test_all_of_the_code_runs_or_the_result_says_so(tmp_path, path):
    results = run_table(tmp_path, WHOLE, files=LIBRARY, env={"PATH": path})
    wrong = {name: (outcome(r), r["message"]) for name, r in results.items() if outcome(r) != WHOLE[name][0]}
    assert wrong == {}
    assert "`check` was never awaited" in results["held"]["message"]
    assert "could not load `show`" in results["child-cannot-load"]["message"]
