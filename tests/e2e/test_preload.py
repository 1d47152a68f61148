"""`preload`: a forked run gives a cold run's verdict, or is cold and says why."""

import json

import pytest

from support.backends import needs_tier
from support.command import apply, nyx, write
from support.specs import chain, errors, harness, outcome, run_table, save

FIRED = "confirmed oracle_fired"
CANARY = {"output_contains": "{{ canary }}"}
SECRET = {"secret": {"template": "{{ canary }}"}}


def bug(preload, code, **keys):
    """The trigger runs `code`, which shows the bug."""
    return harness(f"if @PAYLOAD == 'bad':\n    exec({code!r})", code={"preload": preload}, **keys)


# With what must be said of a cold run, or nothing for one that is forked.
CASES = {
    "shares-its-scope": ("", bug("word = 'HIT'", "print(word)")),
    "sees-its-fixture": ("", bug("import app", "print(open('secret').read())", files=SECRET, oracle=CANARY)),
    "sees-another": ("", bug("import app", "print(open('deep/er').read())", files={"deep/er": "HIT"})),
    "lacks-the-others": ("", bug("import app, os", "os.path.lexists('secret') or print('HIT')")),
    "has-the-canary": ("", bug("import os", "os.system('echo $NYX_CANARY')", oracle=CANARY)),
    "has-it-in-proc": ("", bug("import os", "print(open('/proc/self/environ').read())", oracle=CANARY)),
    "lists-variables": ("", bug("import os; [0 for _ in os.environ.items()]", "print('HIT')")),
    "passes-them-on": (
        "",
        bug("import os, subprocess; subprocess.run('true', env=os.environ.copy())", "print('HIT')"),
    ),
    "searches-the-heap": (
        "",
        bug("import gc; kept = ['HIT']", "[print(e) for e in gc.get_objects() if e is kept]"),
    ),
    "keeps-its-folder": ("", bug("import os; os.chdir('data')", "print(open('word').read())")),
    "keeps-its-output": ("", bug("print('HI', end='')", "print('T')")),
    "runs-at-exit": ("", bug("import atexit", "atexit.register(print, 'HIT')")),
    "waits-for-threads": ("", bug("import threading", "threading.Timer(0.05, print, ['HIT']).start()")),
    "runs-finalizers": ("", bug("import app; app.held = app.Noisy()", "app.held.word = 'HIT'")),
    "flushes-files": (
        "",
        bug(
            "import app",
            "app.f = open('made', 'w'); app.f.write('HIT')",
            oracle={"sink_probe": {"path": "made", "contains": "HIT"}},
        ),
    ),
    "flushes-what-a-patched-module-holds": (
        "",
        bug(
            "import os.path",
            "os.path.exists = lambda path: False; out = open(1, 'w', closefd=False); out.write('HIT')",
        ),
    ),
    "knows-its-thread": (
        "",
        bug(
            "import signal, threading, time",
            "time.clock_gettime(time.pthread_getcpuclockid(threading.get_ident())); print('HIT')",
        ),
    ),
    "flushes-c": ("", bug("import ctypes", "ctypes.CDLL(None).printf(b'HIT')")),
    "spawns": (
        "",
        bug(
            "import multiprocessing as m\ndef f(): print('HIT')",
            "p = m.get_context('spawn').Process(target=f); p.start(); p.join()",
        ),
    ),
    "is-slow": ("", bug("import time", "time.sleep(20)", oracle={"slower_than": "300ms"})),
    "calls-back": (
        "",
        harness(
            "urlopen(@PAYLOAD)",
            code={"preload": "from urllib.request import urlopen"},
            payload={"template": "{{ callback_url }}"},
            control="data:,x",
            oracle={"callback": True},
        ),
    ),
    "an-open-file": ("left data/word open", bug("f = open('data/word')", "print(f.read())")),
    "a-database": (
        "left db open",
        bug("import sqlite3; db = sqlite3.connect('db')", "db.execute('create table t (x)'); print('HIT')"),
    ),
    "a-pool": (
        "left a thread running",
        bug(
            "from concurrent.futures import *; pool = ThreadPoolExecutor(); pool.submit(int).result()",
            "pool.submit(print, 'HIT')",
        ),
    ),
    "a-mapping": ("left a shared mapping", bug("import mmap; m = mmap.mmap(-1, 9)", "print('HIT')")),
    "a-process": ("left a process running", bug("import os; os.system('sleep 9 &')", "print('HIT')")),
    "an-alarm": (
        "left a timer running",
        bug("import signal; signal.alarm(99)", "signal.alarm(0) and print('HIT')"),
    ),
    "a-written-file": ("wrote log", bug("print('HIT', file=open('log', 'w'))", "print(open('log').read())")),
    "a-seed": (
        "seeds `random`",
        bug("import random; random.seed(1)", "random.randrange(999) == 137 and print('HIT')"),
    ),
    "a-replaced-module": (
        "looks for settings.py",
        bug("import settings", "print(settings.WORD)", files={"settings.py": "WORD = 'HIT'"}),
    ),
    "the-same-without-it": ("", bug("import settings", "settings.WORD == 'safe' and print('HIT')")),
    "an-optional-file": (
        "looks for debug",
        bug("import os; on = os.path.exists('debug/on')", "on and print('HIT')", files={"debug/on": ""}),
    ),
    "the-canary": (
        "reads $NYX_CANARY",
        bug("import os; s = os.getenv('NYX_CANARY')", "print(s)", oracle=CANARY),
    ),
    "its-bytes": (
        "reads $NYX_CANARY",
        bug("import os; s = os.environb[b'NYX_CANARY']", "print(s)", oracle=CANARY),
    ),
    "a-copy-of-it": ("keeps a copy", bug("import os; e = os.environ.copy()", "print(e)", oracle=CANARY)),
    "a-text-with-it": ("keeps a copy", bug("import os; e = repr(os.environ)", "print(e)", oracle=CANARY)),
    "a-childs-word-for-it": (
        "keeps a copy",
        bug("import subprocess; e = [subprocess.getoutput('echo $NYX_CANARY')]", "print(e)", oracle=CANARY),
    ),
    "a-change-to-it": (
        "changes $NYX_CANARY",
        bug("import os; os.environ['NYX_CANARY'] = 'HIT'", "print(os.getenv('NYX_CANARY'))"),
    ),
    "a-listing": (
        "looks for other",
        bug(
            "import os; found = [e.name for e in os.scandir('data') if not e.is_symlink()]",
            "'other' in found and print('HIT')",
            files={"data/other": ""},
        ),
    ),
    "chance": ("`attempts`", bug("import app", "print('HIT')", attempts=2)),
    "its-own-variable": (
        "`env` uses `canary`",
        bug(
            "import os; s = os.getenv('S')", "print(s)", sandbox={"env": {"S": "{{ canary }}"}}, oracle=CANARY
        ),
    ),
}
FILES = {
    "app.py": "class Noisy:\n    word = ''\n    def __del__(self): print(self.word)\n",
    "settings.py": "WORD = 'safe'\n",
    "data/word": "HIT",
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    needs_tier("namespaces")
    return run_table(tmp_path_factory.mktemp("preload"), CASES, files=FILES)


@pytest.mark.parametrize("name", CASES)
def test_an_open_bug_fires_and_a_cold_run_says_why(results, name):
    result, why = results[name], CASES[name][0]
    assert outcome(result) == FIRED, result["message"]
    assert all(why in run["cold_because"] if why else not run["cold_because"] for run in result["runs"])


def test_it_runs_once_for_many_specs_and_each_run_is_new(tmp_path):
    needs_tier("namespaces")
    code = {"preload": "import os, random\nloaded, seen = os.urandom(8).hex(), []"}
    for number in range(4):
        invoke = "seen.append(@PAYLOAD); print(loaded, len(seen), random.random())"
        step = {"harness": {"lang": "python", "invoke": invoke} | code, "payload": "bad", "control": "good"}
        spec = harness(invoke, code=code, files={f"own{number}": ""})
        save(tmp_path, spec | {"name": f"s{number}"}, f"{number}.yaml")
    save(tmp_path, chain(step), "chain.yaml")
    _, results = apply(".", "--jobs", "1", cwd=tmp_path)
    said = [run["steps"][0]["output"]["text"].split() for result in results for run in result["runs"]]
    loads, lengths, numbers = map(set, zip(*said, strict=True))
    # A chain's steps have other variables.
    assert (len(loads), lengths, len(numbers)) == (2, {"1"}, 10)


def test_an_undo_is_not_hidden_by_the_code_that_was_loaded(tmp_path):
    write(tmp_path, {"app.py": "def show(word):\n    return word.replace('bad', '')\n"})
    undo = {"file": "app.py", "replace": "''", "with": "'HIT'"}
    spec = harness("print(app.show(@PAYLOAD))", code={"preload": "import app"}, baseline={"undo": undo})
    assert apply(save(tmp_path, spec), cwd=tmp_path)[1][0]["verdict"] == "fixed"


def test_a_preload_that_fails_is_an_error_with_its_traceback(tmp_path):
    done = nyx("apply", save(tmp_path, bug("import missing", "")), "--format", "json", cwd=tmp_path)
    (result,) = json.loads(done.stdout)["results"]
    assert "anew for each run" not in done.stderr
    assert outcome(result) == "errored setup_failed"
    assert "No module named 'missing'" in json.dumps(result)


def test_where_nothing_can_fork_it_still_runs_and_warns_once(tmp_path):
    needs_tier("landlock")
    spec = save(tmp_path, bug("word = 'HIT'", "print(word)", expect="confirmed"))
    done = nyx("apply", spec, cwd=tmp_path, env={"NYX_ORCH_BIRDCAGE_TIER": "landlock"})
    assert (done.returncode, done.stderr.count("anew for each run, since birdcage's landlock tier")) == (0, 1)


def test_it_is_for_python_and_takes_no_payload(tmp_path):
    assert "is for Python" in errors(tmp_path, harness("echo @PAYLOAD", "sh", {"preload": ":"}))[0].message
    assert "only be used in `invoke`" in errors(tmp_path, bug("x = @PAYLOAD", ""))[0].message


def test_files_are_compiled_once_and_never_stale(tmp_path):
    filler = "".join(f"def f{number}(): return {number}\n" for number in range(4000))
    write(tmp_path, {"big.py": f"{filler}def word(): return 'safe'\n"})
    setup = """
import sys
sys.addaudithook(lambda event, args: event == "compile" and "big" in str(args[1]) and print("compiled"))
import big
assert big.word.__code__.co_filename == big.__file__
"""
    undo = {"file": "big.py", "replace": "'safe'", "with": "'HIT!'"}
    spec = harness(
        "print(big.word() if @PAYLOAD != 'good' else '')",
        code={"setup": setup},
        payload=[f"bad{number}" for number in range(12)],
        baseline={"undo": undo},
    )
    _, (result,) = apply(save(tmp_path, spec), "--jobs", "1", cwd=tmp_path)
    assert result["verdict"] == "fixed"
    compiled = {variant: [] for variant in ("current", "baseline")}
    for run in result["runs"]:
        compiled[run["variant"]].append("compiled" in run["steps"][0]["output"]["text"])
    assert compiled["current"][0] and not compiled["current"][-1]
    assert all(compiled["baseline"])
