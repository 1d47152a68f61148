"""Evidence that is hidden, late or huge: no open bug passes, and what is kept stays small."""

import json
import socket
import subprocess
import sys

import pytest

from support.command import NYX_ORCH, nyx
from support.specs import chain, harness, outcome, run_one, run_table, save

FIRED, SILENT = "confirmed oracle_fired", "not_confirmed oracle_silent"
DENIED, LIMIT = "inconclusive sandbox_denied", "inconclusive limit_reached"
CUT, UNREADABLE = "inconclusive output_truncated", "inconclusive evidence_unreadable"
REFUSED = {"rejected_when": {"exit_code": 1}}
NOISE = "yes noise | head -c 20000 >&2"
PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

APP = """
import http.server, os, sys, threading, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/slow":
            time.sleep(5.5)
        if self.path == "/sleep":
            time.sleep(1.3)
        if self.path == "/die":
            threading.Timer(0.15, os._exit, [1]).start()
        if self.path == "/link":
            os.symlink(".", "out")
        if self.path.startswith("/errno/"):
            number = int(self.path[7:])
            print("noise\\n" * 3000, OSError(number, os.strerror(number)), file=sys.stderr)
        self.send_response(400 if self.path.startswith(("/errno/", "/link")) else 200)
        self.end_headers()
        self.wfile.write(self.path.encode())
def serve():
    http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
BUSY_THREADS = """
import hashlib, os, threading
def churn():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    while True:
        hashlib.pbkdf2_hmac("sha256", b"", b"", 50000)
for _ in range(3):
    threading.Thread(target=churn, daemon=True).start()
"""


def shell(on_trigger, **keys):
    return harness(f"[ @PAYLOAD = good ] && exit 0; {on_trigger}", "sh", **keys)


def web(payload, before="", ready=None, others=None, **keys):
    service = {"command": ["python3", "-c", f"{APP}{before}\nserve()"]} | ({"ready": ready} if ready else {})
    step = {"http": {"service": "web", "path": "/{{ payload }}"}, "payload": payload, "control": "good"}
    return chain(
        step | {"rejected_when": {"http_status": 400}},
        environment={"services": {"web": service} | (others or {})},
        sandbox={"max_output": 10000},
        **keys,
    )


def relay(size, env, **keys):
    first = {"run": f": @PAYLOAD; yes | head -c {size}", "payload": "bad", "control": "good"}
    return chain(first, {"run": ["true"], "env": dict.fromkeys(env, "")}, **keys)


def check(folder, table):
    results = run_table(folder, table)
    found = {name: outcome(result).removesuffix(" at s0") for name, result in results.items()}
    assert found == {name: wanted for name, (wanted, _) in table.items()}


def test_what_could_not_be_read_decides_nothing(tmp_path):
    probe = {"oracle": {"sink_probe": "out/flag"}}
    small = {"sandbox": {"max_output": 10}}
    table = {
        "linked": (UNREADABLE, shell("ln -s . out; touch flag", **probe)),
        "linked-and-refused": (UNREADABLE, shell("ln -s . out; touch flag; exit 1", **probe, **REFUSED)),
        "linked-in-service": (
            UNREADABLE,
            web("link", oracle={"sink_probe": {"service": "web", "path": "out/f"}}),
        ),
        "locked": (FIRED, shell("mkdir out; touch out/flag; chmod 0 out/flag out .", **probe)),
        "locked-and-empty": (SILENT, shell("mkdir out; chmod 0 out", **probe)),
        "no-json": (UNREADABLE, shell("echo '<html>'", oracle={"json": {"path": "a", "equals": 1}})),
        "no-json-as-refusal": (
            "not_confirmed rejected",
            shell("echo '<html>'; exit 1", oracle={"json": {"path": "a", "equals": 1}}, **REFUSED),
        ),
        "variable-cut": (CUT, relay(100_001, [])),
        "variable-emptied": (SILENT, relay(100_001, ["NYX_PREV_OUTPUT"])),
        "file-cut": (CUT, relay(20, ["NYX_PREV_OUTPUT"], **small)),
        "both-emptied": (SILENT, relay(20, ["NYX_PREV_OUTPUT", "NYX_PREV_OUTPUT_PATH"], **small)),
    }
    check(tmp_path, table)


def test_an_error_of_the_sandbox_is_no_rejection_wherever_it_is_printed(tmp_path):
    def fails(says, **keys):
        return shell(f"{NOISE}; echo '{says}' >&2; {NOISE}; exit 1", **REFUSED, **keys)

    logs = "import sys\nif @PAYLOAD == 'bad':\n    print(OSError(95, 'no'), file=sys.stderr)\n    "
    table = {
        "in-the-middle": (DENIED, fails("mv: Invalid cross-device link")),
        "past-the-cut": (DENIED, fails("x: Permission denied", sandbox={"max_output": 10000})),
        "past-a-small-cut": (LIMIT, fails("x: Too many open files", sandbox={"max_output": 10})),
        "on-stdout": (DENIED, shell("echo 'touch: /x: Permission denied'; exit 1", **REFUSED)),
        "another-error": ("not_confirmed rejected", fails("x: No such file or directory")),
        "raised": (
            DENIED,
            harness("if @PAYLOAD == 'bad': raise OSError(18, 'no')", rejected_when={"raised": "OSError"}),
        ),
        "logged-then-raised": (
            DENIED,
            harness(logs + "raise KeyError", rejected_when={"raised": "KeyError"}),
        ),
        "logged-then-refused": (
            DENIED,
            harness(logs + "print('no')", rejected_when={"output_contains": "no"}),
        ),
        "service-denied": (DENIED, web("errno/18")),
        "service-out-of-files": (LIMIT, web("errno/24")),
        "service-refuses": ("not_confirmed rejected", web("errno/2")),
    }
    check(tmp_path, table)


@pytest.mark.skipif(sys.platform != "linux", reason="it is birdcage's supervisor on Linux that tells")
def test_a_denial_counts_though_the_code_swallows_it(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code = f"if @PAYLOAD == 'bad': socket.socket().connect_ex({listener.getsockname()})"
        spec = harness(code, code={"setup": "import socket"})
        result = run_one(tmp_path, spec, env={"NYX_ORCH_BIRDCAGE_TIER": "landlock"})
    assert outcome(result) == DENIED
    assert "was denied: connect to" in result["message"]


def test_a_late_death_is_no_fix(tmp_path):
    specs = {name: web("die", expect=None) for name in ("fresh", "reused")}
    for spec in specs.values():
        spec["steps"][0]["witness"] = "HIT"
    specs["reused"]["environment"]["reuse"] = True
    check(tmp_path, {name: ("inconclusive service_died", spec) for name, spec in specs.items()})


def test_services_are_waited_for(tmp_path):
    worker = {"worker": {"command": "echo up; exec sleep 99", "ready": {"log": "up", "within": "1s"}}}
    table = {
        "late-death": ("inconclusive service_died", web("die")),
        "slow-page": (FIRED, web("HIT", ready={"http": "/slow", "within": "20s"})),
        "log-before-port": (FIRED, web("HIT", "print('up'); time.sleep(0.5)", ready={"log": "up"})),
        "never-listens": (FIRED, web("HIT", others=worker)),
    }
    check(tmp_path, table)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how long a thread waited for a core")
def test_busy_threads_hide_neither_slowness_nor_a_late_effect(tmp_path):
    slow = {"oracle": {"slower_than": "1s"}}
    sleeps = harness(
        "time.sleep(1.3 * (@PAYLOAD == 'bad'))", code={"setup": f"import time{BUSY_THREADS}"}, **slow
    )
    assert run_one(tmp_path, sleeps)["verdict"] in ("confirmed", "inconclusive")
    assert outcome(run_one(tmp_path, web("sleep", BUSY_THREADS, **slow))) == FIRED
    job = """
def job():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    while time.thread_time() < 0.15:
        pass
    print("job done")
Handler.log_request = lambda self, *_: self.path == "/bad" and threading.Thread(target=job).start()
"""
    logged = {"log_contains": {"service": "web", "text": "job done"}}
    assert outcome(run_one(tmp_path, web("bad", BUSY_THREADS + job, oracle=logged))) == FIRED


def test_an_excerpt_has_the_start_the_evidence_and_the_end(tmp_path):
    code = "print('first', 'é' * 200_000, 'before', @PAYLOAD, 'after', 'é' * 200_000, 'last')"
    trigger = run_one(tmp_path, harness(code, payload="HIT"))["runs"][1]
    output = trigger["steps"][0]["output"]
    assert output["truncated"] and len(output["text"].encode()) < 65536
    assert output["text"].startswith("first") and output["text"].endswith("last\n")
    assert "before HIT after" in output["text"] and "\\x" not in output["text"]


def test_an_excerpt_shows_no_part_of_a_secret(tmp_path):
    code = """
import os
secret, pad = os.environ["TOKEN"], "." * int(@PAYLOAD)
print("bare q7w8e9r0t1y2", pad + secret * 3000)
print("Authorization: Bearer q7w8e9r0t1y2\\n", secret * 3000 + pad)
"""
    save(tmp_path, harness(code, payload=["1", "4", "7", "10"], control="0"))
    env = {"TOKEN": "QZJXKVWQZJXK-VWJ"}
    done = nyx("apply", "spec.yaml", "--env", "TOKEN", "--format", "json", cwd=tmp_path, env=env)
    assert done.returncode == 0 and "bytes are not kept" in done.stdout
    pieces = [env["TOKEN"][at : at + 4] for at in range(13)]
    assert [piece for piece in (*pieces, "q7w8e9r0t1y2") if piece in done.stdout] == []


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is counted in Linux's units")
def test_memory_and_the_record_do_not_grow_with_the_output(tmp_path):
    payloads = list(map(str, range(200)))
    spec = save(tmp_path, harness(": @PAYLOAD; head -c 1000000 /dev/zero", "sh", payload=payloads))
    argv = [NYX_ORCH, "apply", str(spec), "--keep", "0", "--json", str(tmp_path / "report.json")]
    # A child's peak starts at its parent's, so a small process starts it, and not pytest.
    peak = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, *argv]).split()[-1]
    assert int(peak) < 250 * 1024
    report = (tmp_path / "report.json").read_text()
    assert len(report) < 20_000_000 and len(json.loads(report)["results"][0]["runs"]) > 200
