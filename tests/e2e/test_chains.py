"""Chains against real services in real sandboxes."""

import email
import json
import shutil
import socket
import subprocess
from functools import cache

import pytest
import yaml

from support.command import ROOT, write
from support.host import lacking
from support.specs import chain, harness, outcome, run_one, run_table

FIRED = "confirmed oracle_fired"
SILENT = "not_confirmed oracle_silent"
SHOP = {"command": ["python3", "shop.py"], "env": {"SECRET": "{{ canary }}"}}
FILES = {
    "shop.py": (ROOT / "tests/support/shop.py").read_text(),
    "left-over": "HIT",
    "used.yaml": yaml.safe_dump(
        harness(
            "print(open(@PAYLOAD).read())",
            files={"good": "fine", "dull": "", "bad": "{{ 7 }} HIT"},
            payload=["dull", "bad"],
        )
    ),
}


def get(path, payload=None, http=None, **keys):
    values = {} if payload is None else {"payload": payload, "control": "good"}
    return {"http": {"service": "shop", "path": path} | (http or {})} | values | keys


def shop(*steps, service=None, others=None, reuse=False, **keys):
    services = {"shop": SHOP | (service or {})} | (others or {})
    return chain(*steps, environment={"services": services, "reuse": reuse}, **keys)


def say(**keys):
    return {"run": "printf %s @PAYLOAD", "payload": "bad", "control": "good"} | keys


def url(template):
    return {"template": "{{ (" + template + ") | urlencode }}"}


TRY = get("/echo/{{ payload }}", "bad")
NO = {"rejected_when": {"http_status": 403}}
CANARY = {"output_contains": "{{ canary }}"}
LOGGED = {"log_contains": {"service": "shop", "text": "HIT"}}
WRITTEN = {"sink_probe": {"service": "shop", "path": "left-over"}}
CURL = """python3 - <<E
import urllib.request
print(urllib.request.urlopen("$NYX_SERVICE_SHOP_URL/secret").read())
E"""

STEPS = {
    "outputs": (
        FIRED,
        chain(
            {
                "run": 'echo \'{"a": [{"b": "H"}]}\'; printf I > f',
                "outputs": {"h": {"json": "a[0].b"}, "i": {"file": "f"}},
            },
            {"run": "echo x=T.", "outputs": {"t": {"regex": "x=(.)"}}},
            {"run": ["echo", "{{ steps.s0.outputs.h }}{{ steps.s0.outputs.i }}{{ steps.s1.outputs.t }}"]},
        ),
    ),
    "missing-output": (
        "errored control_failed at s0",
        chain({"run": "true", "outputs": {"a": {"regex": "x"}}}, say()),
    ),
    "previous-is-exact": (
        FIRED,
        chain(
            {"run": "head -c 300000 /dev/zero | tr '\\0' x; printf '\\0\\377'"},
            {"run": '[ $(wc -c < "$NYX_PREV_OUTPUT_PATH") = 300002 ] && [ $NYX_CHAIN_STEP = 1 ] && echo HIT'},
        ),
    ),
    "cut-on-the-way": (
        "inconclusive output_truncated",
        chain(say(payload="xxxxxxxxxHIT"), {"run": 'echo "$NYX_PREV_OUTPUT"'}, sandbox={"max_output": 9}),
    ),
    "earlier-output-is-no-evidence": (SILENT, chain(say(payload="HIT"), {"run": "true"})),
    "path-as-an-argument": (FIRED, chain(say(run=["cat", "$NYX_PAYLOAD_PATH"], payload="HIT"))),
    "too-long-for-a-variable": (
        "inconclusive output_truncated",
        chain(say(payload={"repeat": "x", "times": 100_001}), {"run": 'echo "$NYX_PREV_OUTPUT"'}),
    ),
    "output-runs-into-the-cut": (
        "inconclusive output_truncated at s0",
        chain(
            say(payload="xxxxxxxxxHIT", outputs={"a": {"regex": ".+"}}),
            {"run": "true"},
            sandbox={"max_output": 9},
        ),
    ),
    "check-allows-failure": (SILENT, chain({"run": "exit 3", "check": {"exit_code": 3}}, say())),
    "check-fails": (
        "inconclusive step_failed at s0",
        chain(say(check={"output_contains": "good"}), {"run": "true"}),
    ),
    "not-before-the-end": (
        "not_confirmed rejected at s0",
        chain(
            say(run="[ @PAYLOAD = good ]", rejected_when={"exit_code": 1}),
            {"run": "echo ok"},
            oracle={"not": {"output_contains": "ok"}},
        ),
    ),
    "oracle-reads-outputs": (
        FIRED,
        chain(
            {"run": "echo bad", "outputs": {"w": {"regex": ".+"}}},
            say(),
            oracle={"output_contains": "{{ steps.s0.outputs.w }}"},
        ),
    ),
    "marker-renders-empty": (
        "errored control_failed at s1",
        chain({"run": "true"}, say(check={"output_contains": "{{ steps.s0.stdout }}"})),
    ),
    "uses-every-payload": (FIRED, chain({"uses": "used.yaml"})),
    "uses-overridden": (SILENT, chain({"uses": "used.yaml", "payload": "dull"})),
    "harness-setup": (
        "errored setup_failed at s0",
        chain({"harness": {"lang": "python", "setup": "x", "invoke": "1"}}),
    ),
    "slow-argv": (
        FIRED,
        chain({"run": ["sleep", "{{ payload }}"], "payload": 99, "control": 0}, oracle={"slower_than": 1}),
    ),
}
REQUESTS = {
    "script-reaches-service": (FIRED, shop({"run": CURL}, oracle=CANARY)),
    "service-reaches-service": (
        FIRED,
        shop(
            get("/fetch/{{ payload }}", url("services.back-end.url ~ '/secret'")),
            service={"env": {}, "depends_on": ["back-end"]},
            others={"back-end": SHOP},
            oracle=CANARY,
        ),
    ),
    "cookies": (FIRED, shop(get("/login", http={"client": "a"}), get("/me", http={"client": "a"}))),
    "cookies-of-another": (
        SILENT,
        shop(get("/login", http={"client": "a"}), TRY, get("/me", http={"client": "b"})),
    ),
    "no-cookies": (SILENT, shop(get("/login"), TRY, get("/me"))),
    "redirect-followed": (
        FIRED,
        shop(get("/login", http={"client": "a", "method": "POST", "follow_redirects": True})),
    ),
    "redirect-stays-home": (
        FIRED,
        shop(
            get("/away", http={"follow_redirects": True}),
            oracle={"http_header": {"name": "location", "contains": "canary"}},
        ),
    ),
    "redirect-is-a-rejection": (
        "not_confirmed rejected at s0",
        shop(get("/status/{{ payload }}", 302, rejected_when={"http_status": 302}), get("/echo")),
    ),
    "rejected-yet-fired": (
        f"{FIRED} at s0",
        shop(
            get("/status/{{ payload }}", 302, rejected_when={"http_status": 302}),
            {"run": ["echo", "{{ 'HIT' if steps.s0.status == 302 else '' }}"]},
        ),
    ),
    "space-is-no-rejection": (
        "inconclusive step_failed at s0",
        shop(get("/echo/{{ payload }}", "a b c", rejected_when={"http_status": 400})),
    ),
    "output-cannot-add-a-header": (
        "inconclusive step_failed at s1",
        shop(say(payload="a\r\nX-Hit: HIT"), get("/echo", http={"headers": {"A": "{{ steps.s0.stdout }}"}})),
    ),
    "hints-and-an-odd-line": (
        FIRED,
        shop(
            get("/odd/{{ payload }}", "x"),
            oracle={"output_contains": "HIT", "http_header": {"name": "After"}},
        ),
    ),
    "service-is-denied": (
        "inconclusive sandbox_denied at s0",
        shop(get("/forbidden/{{ payload }}", 500, rejected_when={"http_status": 500})),
    ),
    "service-passes-a-denial-on": (
        "inconclusive sandbox_denied at s0",
        shop(get("/forbidden/{{ payload }}", 403, **NO)),
    ),
    "service-refuses-in-its-own-words": (
        "not_confirmed rejected at s0",
        shop(get("/log_later/{{ payload }}", {"literal": "Forbidden%20(Permission%20denied)"}, **NO)),
    ),
    "gzip": (FIRED, shop(get("/gzip/{{ payload }}", "HIT"))),
    "unreadable-encoding": ("inconclusive evidence_unreadable", shop(get("/brotli/{{ payload }}", "x"))),
    "endless": ("inconclusive output_truncated", shop(get("/endless/{{ payload }}", 0))),
    "drip": ("inconclusive timed_out at s0", shop(get("/endless/{{ payload }}", 0.01, timeout="2s"))),
    "slow": (FIRED, shop(get("/endless/{{ payload }}", 0.01), oracle={"slower_than": "1s"})),
    "short-answer": ("inconclusive output_truncated at s0", shop(get("/short/{{ payload }}", "x", **NO))),
    "dies": (
        "inconclusive service_died at s0",
        shop(get("/die/{{ payload }}", "x", **NO), oracle={"http_status": 418}),
    ),
    "refuses-and-dies": (
        "inconclusive service_died at s0",
        shop(get("/refuse_and_die/{{ payload }}", "x", **NO)),
    ),
    "polls": (SILENT, shop(get("/count/a", until={"json": {"path": "count", "equals": 3}}), TRY)),
    "poll-expires": (
        "inconclusive step_failed at s0",
        shop(get("/count/{{ payload }}", "a", until={"output_contains": "fine", "within": "300ms"})),
    ),
    "poll-keeps-the-finding": (
        FIRED,
        shop(
            get("/count/{{ payload }}", "a", until={"output_contains": "fine"}),
            oracle={"json": {"path": "count", "equals": 2}},
        ),
    ),
}
EFFECTS = {
    "late-log": (FIRED, shop(get("/log_later/{{ payload }}", "HIT", **NO), oracle=LOGGED, settle="1s")),
    "early-log": (SILENT, shop(get("/log/HIT"), TRY, oracle=LOGGED)),
    "late-callback-after-rejection": (
        f"{FIRED} at s0",
        shop(
            get("/fetch_later/{{ payload }}", url("callback_url"), **NO),
            get("/echo"),
            oracle={"callback": True},
            settle="1s",
        ),
    ),
    "early-callback": (
        SILENT,
        shop(get("/fetch/{{ callback_url | urlencode }}"), TRY, oracle={"callback": True}),
    ),
    "service-file": (FIRED, shop(get("/write/{{ payload }}", "left-over"), oracle=WRITTEN)),
    "service-file-of-the-source": (SILENT, shop(TRY, oracle=WRITTEN)),
    "service-file-planted": (SILENT, shop(get("/write/left-over"), TRY, oracle=WRITTEN)),
    "fresh": (SILENT, shop(TRY, get("/count/a"), oracle={"json": {"path": "count", "equals": 2}})),
    "reused": (
        FIRED,
        shop(TRY, get("/count/a"), oracle={"json": {"path": "count", "equals": 2}}, reuse=True),
    ),
    "reused-canary": (FIRED, shop(get("/secret/{{ payload }}", "x"), oracle=CANARY, reuse=True)),
    "early-rejection": (
        "inconclusive step_failed at s1",
        shop(
            get("/count/a", outputs={"n": {"json": "count"}}),
            get("/status/{{ 200 if steps.s0.outputs.n == '1' else 403 }}", **NO),
            TRY,
            reuse=True,
        ),
    ),
    "ready-by-log": (
        SILENT,
        shop(TRY, service={"ready": {"log": "listening"}, "command": "exec python3 shop.py"}),
    ),
    "never-ready": (
        "errored environment_failed",
        shop(TRY, service={"ready": {"http": "/status/503", "within": 2}}),
    ),
    "never-listens": (
        "errored environment_failed",
        shop(TRY, service={"command": "sleep 99", "ready": {"within": 1}}),
    ),
    "no-such-program": ("errored environment_failed", shop(TRY, service={"command": ["no-such-program"]})),
}


TABLES = {"steps": STEPS, "requests": REQUESTS, "effects": EFFECTS}


@pytest.fixture(scope="module")
def results_of(tmp_path_factory):
    proxy = {"http_proxy": "http://127.0.0.1:1", "HTTP_PROXY": "http://127.0.0.1:1"}
    flags = ("--backend", "birdcage", "--chain-jobs", "4")
    return cache(
        lambda kind: run_table(tmp_path_factory.mktemp(kind), TABLES[kind], *flags, files=FILES, env=proxy)
    )


def test_reports_keep_each_effect(results_of):
    runs = [run for result in results_of("effects").values() for run in result["runs"] if run["fired"]]
    for run in runs:
        (said, *_) = run["evidence"]
        kept = {f"log:{name}": log for name, log in run["service_logs"].items()}
        kept |= {effect["source"]: effect["content"] for effect in run["effects"]}
        if said["source"] in kept:
            assert said["excerpt"]["text"] in kept[said["source"]]["text"]
    assert any(run["callbacks"] for run in runs)
    assert any(run["service_logs"] for run in runs)
    assert {effect["source"].partition(":")[0] for run in runs for effect in run["effects"]} == {"file"}


@pytest.mark.parametrize(("kind", "name"), [(kind, name) for kind in TABLES for name in TABLES[kind]])
def test_verdict(results_of, kind, name):
    result = results_of(kind)[name]
    assert outcome(result) == TABLES[kind][name][0], result["message"]


def test_services_run_on_the_process_backend_too(tmp_path):
    write(tmp_path, FILES)
    assert outcome(run_one(tmp_path, REQUESTS["service-reaches-service"][1], "--backend", "process")) == FIRED


def test_requests_arrive_as_written(tmp_path):
    write(tmp_path, FILES)
    upload = {"filename": '../a".txt', "content": {"hex": "00ff0d0a"}}
    steps = [
        get(
            "/echo/../%2e//x", http={"query": {"{{ 'a' }}": ["1 2", "&"]}, "headers": {"Host": "h", "X-A": 7}}
        ),
        get("/echo", http={"method": "POST", "json": {"a": ["{{ '\"' }}", 1, None]}}),
        get("/echo", http={"method": "PUT", "form": {"a b": "é&"}}),
        get("/echo", http={"method": "POST", "body": "{{ 1 + 1 }}\r\n"}),
        get("/echo", http={"method": "POST", "multipart": {"note": "hi", "file": upload}}),
    ]
    (run,) = run_one(tmp_path, shop(*steps))["runs"]
    raw, as_json, form, body, multipart = (json.loads(step["output"]["text"]) for step in run["steps"])
    assert (raw["path"], raw["headers"]["host"], raw["headers"]["x-a"]) == (
        "/echo/../%2e//x?a=1+2&a=%26",
        "h",
        "7",
    )
    assert (as_json["method"], json.loads(as_json["body"])) == ("POST", {"a": ['"', 1, None]})
    assert (form["body"], body["body"]) == ("a+b=%C3%A9%26", "2\r\n")
    message = f"Content-Type: {multipart['headers']['content-type']}\r\n\r\n{multipart['body']}".encode(
        "latin-1"
    )
    note, file = email.message_from_bytes(message).get_payload()
    assert (note.get_payload(), file.get_filename(), file.get_payload(decode=True)) == (
        "hi",
        "../a%22.txt",
        b"\0\xff\r\n",
    )


def test_a_service_with_its_own_certificate(tmp_path):
    if not shutil.which("openssl"):
        lacking("openssl is not installed")
    write(tmp_path, FILES)
    make = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop -keyout - -out -"
    )
    (tmp_path / "own.pem").write_bytes(subprocess.run(make.split(), capture_output=True, check=True).stdout)
    service = {"command": ["python3", "shop.py", "own.pem"], "tls": True, "ready": {"http": "/echo"}}
    assert (
        outcome(run_one(tmp_path, shop(get("/secret/{{ payload }}", "x"), service=service, oracle=CANARY)))
        == FIRED
    )


def test_a_port_of_the_host_is_reachable_only_when_granted(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        dial = {
            "run": [
                "python3",
                "-c",
                f"import socket; socket.create_connection(('127.0.0.1', {port})); print('HIT')",
            ]
        }
        assert run_one(tmp_path, chain(dial))["verdict"] == "inconclusive"
        granted = chain(dial, sandbox={"allow_loopback": [port]})
        assert outcome(run_one(tmp_path, granted, "--allow-loopback", port)) == FIRED


def test_a_link_planted_in_a_writable_folder_grants_nothing(tmp_path):
    write(tmp_path, {"outside/canary": "HIT", "project/out/keep": ""})
    out = tmp_path / "project/out"
    steps = {"run": f"ln -s {tmp_path}/outside {out}/sub"}, {"run": f"cat {out}/sub/canary"}
    spec = chain(*steps, sandbox={"allow_write": ["out", "out/sub"]})
    result = run_one(out.parent, spec, "--allow-write", "out")
    assert (outcome(result), "has become a link" in result["message"]) == ("errored sandbox_failed", True)
