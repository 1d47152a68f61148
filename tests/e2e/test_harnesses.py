"""Harnesses in every language, on which a careless verifier would give the wrong verdict."""

import hashlib
import os
import random
import shutil
import sys
from functools import cache

import pytest

from support.host import lacking
from support.specs import harness, outcome, run_one, run_table

FIRED = "confirmed oracle_fired"
SILENT = "not_confirmed oracle_silent"
REJECTED = "not_confirmed rejected"
FAILED = "inconclusive trigger_failed"
DENIED = "inconclusive sandbox_denied"
NO_SETUP = "errored setup_failed"
NO_CONTROL = "errored control_failed"

FILES = {
    "lib.py": "class Refused(ValueError): pass",
    "src/inner/__init__.py": "MARK = 'HIT'",
    "sub/here.txt": "HIT",
    "sub/check.bash": 'cd "${0%/*}"; [ @PAYLOAD = good ] || cat here.txt "${BASH_SOURCE%/*}/here.txt"',
    "left-over.flag": "",
    ".git/config": "HIT",
    "checks/helper.py": "MARK = 'HIT'",
    "checks/check.py": "import helper\nif (__name__, @PAYLOAD) == ('__main__', 'bad'): print(helper.MARK)",
    "checks/check.sh": "#!/bin/sh\r\n[ @PAYLOAD = good ] || echo HIT\r\n",
    "checks/lib.js": "exports.mark = 'HIT'",
    "checks/lib.mjs": "export const mark = 'HIT'",
    "checks/check.js": "#!/usr/bin/env node\nif (@PAYLOAD === 'bad') console.log(require('./lib').mark)",
    "checks/check.mjs": "import {mark} from './lib.mjs'\nif (@PAYLOAD === 'bad') console.log(mark)",
}


def python(on_trigger, **keys):
    return harness(["import os, sys, time", "if @PAYLOAD == 'bad':", f"    {on_trigger}"], **keys)


def shell(on_trigger, lang="sh", **keys):
    return harness(f"if [ @PAYLOAD = bad ]; then {on_trigger}; fi", lang, **keys)


def node(on_trigger, **keys):
    return harness(f"if (@PAYLOAD === 'bad') {{ {on_trigger} }}", "node", **keys)


FLAG = {"sink_probe": "flag"}
BENEATH = {"sink_probe": "out/flag"}
UNREADABLE = "inconclusive evidence_unreadable"
SLOW = {"slower_than": "500ms"}
WRAPPED = "raise ValueError('no') from OSError(13, 'Permission denied')"

PYTHON = {
    "src-layout": (FIRED, python("import inner; print(inner.MARK)")),
    "file": (FIRED, harness(None, code={"file": "checks/check.py"})),
    "cwd": (FIRED, python("import lib; print(open('here.txt').read())", sandbox={"cwd": "sub"})),
    "no-git": (SILENT, python("print('HIT' * os.path.exists('.git'))")),
    "payload-by-env": (
        FIRED,
        harness("import os; print(os.environ['P'])", sandbox={"env": {"P": "{{ payload }}"}}, payload="HIT"),
    ),
    "payload-by-fixture": (
        FIRED,
        harness("print(open('in').read())", files={"in": {"template": "{{ payload }}"}}, payload="HIT"),
    ),
    "canary-after-braces": (
        FIRED,
        harness(payload={"template": '{{ "{{7*7}}" ~ canary }}'}, oracle={"output_contains": "{{ canary }}"}),
    ),
    "rendered-fixture-name": (
        FIRED,
        python("print(open(os.environ['NYX_CANARY']).read())", files={"{{ canary }}": "HIT"}),
    ),
    "long-code": (FIRED, python("print('HIT')  # " + "x" * 5000)),
    "never-awaited": (NO_CONTROL, harness(["async def check(text): print('HIT')", "check(@PAYLOAD)"])),
    "denied-command": (
        DENIED,
        python(
            "import subprocess; subprocess.run('cat $OUTSIDE', shell=True, check=True, capture_output=True)",
            rejected_when={"raised": "CalledProcessError"},
        ),
    ),
    "stopped-before-the-oracle": (
        "inconclusive timed_out",
        python("time.sleep(9); print('HIT')", rejected_when=SLOW),
    ),
    "control-refused-yet-fired": (FIRED, python("print('HIT')", rejected_when={"exit_code": 0})),
    "syntax": (NO_SETUP, harness("print(@PAYLOAD")),
    "teardown-syntax": (NO_SETUP, harness(code={"teardown": "("})),
    "setup-exits-0": (NO_SETUP, harness(code={"setup": "raise SystemExit"})),
    "setup-raises-the-oracle": (
        NO_SETUP,
        harness(code={"setup": "1/0"}, oracle={"raised": "ZeroDivisionError"}),
    ),
    "no-runtime": ("errored sandbox_failed", harness(code={"runtime": "python0"})),
    "subclass": (REJECTED, python("import lib; raise lib.Refused", rejected_when={"raised": "ValueError"})),
    "qualified": (
        REJECTED,
        python("import json; json.loads('')", rejected_when={"raised": "json.JSONDecodeError"}),
    ),
    "outermost-only": (
        FAILED,
        python("raise KeyError from ValueError()", rejected_when={"raised": "ValueError"}),
    ),
    "printed-traceback": (
        FAILED,
        python("sys.exit('ValueError: x')", rejected_when={"raised": "ValueError"}),
    ),
    "teardown-is-no-rejection": (
        FAILED,
        harness("x = @PAYLOAD", code={"teardown": "assert x == 'good'"}, rejected_when={"exit_code": 1}),
    ),
    "teardown-after-rejection": (
        REJECTED,
        harness(
            ["assert @PAYLOAD == 'good'", "x = 1"],
            code={"teardown": "x"},
            rejected_when={"raised": "AssertionError"},
        ),
    ),
    "teardown-tidies": (
        FIRED,
        python("open('flag', 'w')", code={"teardown": "os.system('rm -f flag')"}, oracle=FLAG),
    ),
    "teardown-tidies-a-linked-folder": (
        UNREADABLE,
        python(
            "os.symlink('sub', 'out'); open('out/flag', 'w')",
            code={"teardown": "os.system('rm -f out')"},
            oracle=BENEATH,
        ),
    ),
    "control-refused-too": (
        NO_CONTROL,
        harness("print('denied', len(@PAYLOAD))", rejected_when={"output_contains": "denied"}),
    ),
    "clean-rejection": (REJECTED, python("print('denied')", rejected_when={"output_contains": "denied"})),
    "wrapped-denial": (DENIED, python(WRAPPED, rejected_when={"raised": "ValueError"})),
    "real-denial": (DENIED, python("open(os.environ['OUTSIDE'])", rejected_when={"raised": "OSError"})),
    "grant-missing": (DENIED, python("pass", sandbox={"allow_read": ["not-there"]})),
    "out-of-memory": (
        "inconclusive limit_reached",
        python("raise MemoryError", rejected_when={"raised": "Exception"}),
    ),
    "signal": (FIRED, python("os.kill(os.getpid(), 11)", oracle={"signal": "SIGSEGV"})),
    "exit-is-no-signal": (FAILED, python("sys.exit(139)", oracle={"signal": 11})),
    "fires-then-hangs": (FIRED, python("print('HIT'); time.sleep(99)", sandbox={"timeout": "2s"})),
    "hang-is-no-rejection": (
        "inconclusive timed_out",
        python(
            "print('no'); time.sleep(99)", sandbox={"timeout": "2s"}, rejected_when={"output_contains": "no"}
        ),
    ),
    "slow-setup": (SILENT, python("pass", code={"setup": "import time; time.sleep(1)"}, oracle=SLOW)),
    "slow-teardown": (SILENT, python("pass", code={"teardown": "time.sleep(1)"}, oracle=SLOW)),
    "slow-but-no-marker": (
        "inconclusive timed_out",
        python("time.sleep(99)", oracle=SLOW | {"output_contains": "x"}),
    ),
    "symlink-is-no-file": (SILENT, python("os.symlink('lib.py', 'flag')", oracle=FLAG)),
    "remade-left-over": (
        FIRED,
        python("open('left-over.flag', 'x')", oracle={"sink_probe": "left-over.flag"}),
    ),
    "fixture-is-no-evidence": (SILENT, python("pass", files={"flag": "x"}, oracle=FLAG)),
    "fixture-overwritten": (FIRED, python("open('flag', 'w').write('y')", files={"flag": "x"}, oracle=FLAG)),
    "cut-file": (
        "inconclusive output_truncated",
        python(
            "open('f', 'w').write('x' * 99 + 'HIT')",
            sandbox={"max_output": 50},
            oracle={"sink_probe": {"path": "f", "contains": "HIT"}},
        ),
    ),
    "cut-but-not-read": (SILENT, python("print('x' * 99)", sandbox={"max_output": 9}, oracle=FLAG)),
    "canary-is-new": (SILENT, harness("print(@PAYLOAD)", oracle={"output_contains": "{{ canary }}"})),
    "canary-variable": (
        FIRED,
        python("print(os.environ['NYX_CANARY'])", oracle={"output_contains": "{{ canary }}"}),
    ),
    "expired": (FIRED, python("print('HIT')", expect="confirmed", accepted_until="2020-01-01")),
    "flaky": ("inconclusive flaky", python("print('HIT' * (os.urandom(1)[0] % 2))", replay=24)),
}
SHELL = {
    "sh-file": (FIRED, harness(None, "sh", code={"file": "checks/check.sh"})),
    "bash-file-finds-its-folder": (FIRED, harness(None, "bash", code={"file": "sub/check.bash"})),
    "sh-errexit": (FAILED, shell("false; echo HIT")),
    "bash-pipefail": (FAILED, shell("false | cat; echo HIT", "bash")),
    "sh-syntax": (NO_SETUP, harness("echo @PAYLOAD\nfi", "sh")),
    "sh-setup": (NO_SETUP, shell("true", code={"setup": "false\ntrue"})),
    "sh-setup-is-shared": (FIRED, shell("say", code={"setup": "say() { echo HIT; }"})),
    "sh-exit": (REJECTED, shell("exit 7", code={"teardown": "true"}, rejected_when={"exit_code": [6, 7]})),
    "sh-teardown-tidies": (FIRED, shell("touch flag", code={"teardown": "rm -f flag"}, oracle=FLAG)),
    "sh-teardown-tidies-a-linked-folder": (
        UNREADABLE,
        shell("ln -s sub out; touch out/flag", code={"teardown": "rm -f out"}, oracle=BENEATH),
    ),
    "sh-denied": (DENIED, shell("cat $OUTSIDE", rejected_when={"exit_code": 1})),
    "sh-denied-in-brackets": (DENIED, shell("awk 1 $OUTSIDE", rejected_when={"exit_code": 2})),
    "sh-git": (FIRED, shell("git init -q new && echo HIT")),
    "sh-slow": (FIRED, shell("sleep 99", oracle=SLOW)),
}
ROWS = "function* rows(text) { if (text === 'bad') console.log('HIT') }"
NODE = {
    "node-group": (
        FIRED,
        harness(
            "if (@PAYLOAD === 'bad') await Promise.any([Promise.reject(new RangeError())])",
            "node",
            oracle={"raised": "RangeError"},
        ),
    ),
    "node-generator": ("errored control_failed", harness([ROWS, "rows(@PAYLOAD)"], "node")),
    "node-held-generator": (
        "errored control_failed",
        harness(f"async {ROWS}; const all = await rows(@PAYLOAD)", "node"),
    ),
    "node-iterated": (FIRED, harness([ROWS, "const all = rows(@PAYLOAD);", "[...all]"], "node")),
    "node-calls-keep-their-meaning": (
        FIRED,
        harness(
            [
                "const a = { show(x) { console.log(x + @PAYLOAD) } }, b = 'I' +",
                "  String('T' + @PAYLOAD)",
                "if (@PAYLOAD === 'bad') a.show(`H${String(b, @PAYLOAD)}`)",
                "else // no HIT",
                "  a.show(@PAYLOAD)",
            ],
            "node",
        ),
    ),
    "node-file": (FIRED, harness(None, "node", code={"file": "checks/check.js"})),
    "node-module": (FIRED, harness(None, "node", code={"file": "checks/check.mjs"})),
    "node-import": (
        FIRED,
        node("console.log(mark)", code={"setup": "import {mark} from './checks/lib.mjs'"}),
    ),
    "node-await": (
        FIRED,
        node("console.log(await lib.mark)", code={"setup": "const lib = require('checks/lib')"}),
    ),
    "node-syntax": (NO_SETUP, node("(")),
    "node-setup": (NO_SETUP, node("", code={"setup": "require('./nope')"})),
    "node-subclass": (
        REJECTED,
        node("throw new (class No extends RangeError {})", rejected_when={"raised": "RangeError"}),
    ),
    "node-late": (REJECTED, node("setTimeout(() => null.x, 9)", rejected_when={"raised": "TypeError"})),
    "node-rejection": (REJECTED, node("Promise.reject(new URIError)", rejected_when={"raised": "URIError"})),
    "node-teardown": (
        REJECTED,
        node("null.x", code={"teardown": "1"}, rejected_when={"raised": "TypeError"}),
    ),
    "node-teardown-waits": (
        FIRED,
        node(
            "setTimeout(() => fs.writeFileSync('flag', ''), 200)",
            code={
                "setup": "const fs = require('fs'), server = require('net').createServer().listen(0)",
                "teardown": "server.close(); fs.rmSync('flag', {force: true})",
            },
            oracle=FLAG,
        ),
    ),
    "node-teardown-is-not-early": (
        FIRED,
        node("setTimeout(() => {}, 9000)", code={"teardown": "1"}, oracle=SLOW),
    ),
    "node-teardown-waits-for-the-thread-pool": (
        FIRED,
        node(
            "require('crypto').pbkdf2('a', 'b', 2e5, 32, 'sha256', () => console.log(tidy || 'HIT'))",
            code={"setup": "let tidy", "teardown": "tidy = 'too late'"},
        ),
    ),
    "node-teardown-waits-for-zlib": (
        FIRED,
        node(
            "require('zlib').gzip(Buffer.alloc(2e7), () => console.log(tidy || 'HIT'))",
            code={"setup": "let tidy", "teardown": "tidy = 'too late'"},
        ),
    ),
    "node-teardown-ends-what-setup-began": (
        FIRED,
        node(
            "console.log('HIT')",
            code={
                "setup": "const child = require('child_process').spawn('sleep', ['99'])",
                "teardown": "child.kill(); await require('events').once(child, 'exit')",
            },
        ),
    ),
    "node-dynamic-import": (FIRED, node("console.log((await import('./checks/lib.mjs')).mark)")),
    "node-teardown-tidies-a-linked-folder": (
        UNREADABLE,
        node(
            "fs.symlinkSync('checks', 'out'); fs.writeFileSync('out/flag', '')",
            code={
                "setup": "const fs = require('fs')",
                "teardown": "fs.rmSync('out', {force: true, recursive: true})",
            },
            oracle=BENEATH,
        ),
    ),
    "node-teardown-scope": (SILENT, harness("const seen = @PAYLOAD", "node", code={"teardown": "seen"})),
    "node-teardown-fails": (
        FAILED,
        harness(
            "const p = @PAYLOAD",
            "node",
            code={"teardown": "p === 'good' || null.x"},
            rejected_when={"exit_code": 1},
        ),
    ),
    "node-denied-command": (
        DENIED,
        node(
            "require('child_process').execSync('cat $OUTSIDE', {stdio: 'pipe'})",
            rejected_when={"raised": "Error"},
        ),
    ),
    "node-never": (FAILED, node("await new Promise(() => {})")),
    "node-denied": (
        DENIED,
        node("require('fs').readFileSync(process.env.OUTSIDE)", rejected_when={"raised": "Error"}),
    ),
    "node-flushes": (FIRED, node("console.log('x'.repeat(500000), 'HIT'); process.exit(0)")),
    "node-slow": (FIRED, node("for (;;);", oracle=SLOW)),
}


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            lacking(f"{program} is not installed")


TABLES = {"python3": PYTHON, "bash": SHELL, "node": NODE}


@pytest.fixture(scope="module")
def results_of(tmp_path_factory):
    (canary := tmp_path_factory.mktemp("outside") / "canary").write_text("not for the sandbox")
    flags = ("--env", f"OUTSIDE={canary}")
    return cache(lambda kind: run_table(tmp_path_factory.mktemp(kind), TABLES[kind], *flags, files=FILES))


@pytest.mark.parametrize(("program", "name"), [(kind, name) for kind in TABLES for name in TABLES[kind]])
def test_verdict(results_of, program, name):
    need(program)
    result = results_of(program)[name]
    assert outcome(result) == TABLES[program][name][0], result["message"]


def test_a_grant_to_write_hides_no_bug_that_sets_a_setuid_bit(tmp_path):
    (granted := tmp_path / "granted").mkdir()
    spec = shell(
        "touch file; chmod 4700 file || :; [ ! -u file ] || echo HIT", sandbox={"allow_write": [str(granted)]}
    )
    assert outcome(run_one(tmp_path / "project", spec, "--allow-write", granted)) == FIRED


def test_a_file_left_open_is_flushed_when_a_patched_module_holds_the_harness(tmp_path):
    """On the system's Python, since what a venv's start imports can hide the loss."""
    spec = python(
        "out = open(1, 'w', closefd=False); out.write('HIT')",
        code={"setup": "import os.path; os.path.exists = lambda path: False"},
    )
    path = os.pathsep.join([f"{sys.base_prefix}/bin", os.defpath])
    assert outcome(run_one(tmp_path, spec, env={"PATH": path})) == FIRED


def awkward_payloads(seed, without=b""):
    draw = random.Random(seed)
    pieces = [
        *" \t\r\n'\"`\\$*?{}%#;|&<>é😀\x00\x01\x7f\x85\u2028\ufeff",
        "$(false)",
        "@PAYLOAD",
        "{{7*7}}",
        "-n",
        ".",
    ]
    texts = ["".join(draw.choices(pieces, k=draw.randint(0, 12))).encode() for _ in range(12)]
    blobs = [bytes(range(256)), b"\xff\n\n", b"\xc3", draw.randbytes(300_000)]
    return [(data.translate(None, without), data in texts) for data in texts + blobs]


@pytest.mark.parametrize(
    ("lang", "invoke"),
    [
        (
            "python",
            "from hashlib import sha256; p = @PAYLOAD; is_text = isinstance(p, str)\n"
            "print(('text' if is_text else 'bytes') + sha256(p.encode() if is_text else p).hexdigest())",
        ),
        (
            "node",
            "const p = @PAYLOAD, hash = require('crypto').createHash('sha256')\n"
            "console.log((p.buffer ? 'bytes' : 'text') + hash.update(p).digest('hex'))",
        ),
        ("sh", "printf %s @PAYLOAD | sha256sum | cut -c1-64"),
        ("bash", "printf %s @PAYLOAD | sha256sum | cut -c1-64"),
        ("sh", 'sha256sum <"$NYX_PAYLOAD_PATH" | cut -c1-64'),
    ],
    ids=["python", "node", "sh", "bash", "by-path"],
)
def test_any_payload_arrives_exactly(tmp_path, lang, invoke):
    need({"python": "python3"}.get(lang, lang))
    is_shell = lang in ("sh", "bash")
    payloads = awkward_payloads(seed=len(invoke), without=b"\0" if is_shell and "@PAYLOAD" in invoke else b"")
    values = [{"literal": data.decode()} if is_text else {"hex": data.hex()} for data, is_text in payloads]
    result = run_one(tmp_path, harness(invoke, lang, payload=values))
    printed = [
        run["steps"][0]["output"]["text"].strip() for run in result["runs"] if run["role"] == "trigger"
    ]
    assert printed == [
        ("" if is_shell else "text" if is_text else "bytes") + hashlib.sha256(data).hexdigest()
        for data, is_text in payloads
    ]


def test_what_ran_is_recorded(tmp_path):
    result = run_one(tmp_path, harness("import platform; print(platform.python_version(), len(@PAYLOAD))"))
    run = result["runs"][0]
    assert run["versions"]["python"] == run["steps"][0]["output"]["text"].split()[0]
    assert os.access(run["versions"]["python interpreter"], os.X_OK)
