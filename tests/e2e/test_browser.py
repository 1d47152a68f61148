"""`browser` steps in a real Chromium. Each visit costs seconds, so most specs here have a single pass."""

import base64
import json
import os
import re
import shutil
import socket
import sys

import pytest

from nyx_orch.backends.contract import Exited, Outcome, Output, Signaled
from nyx_orch.orchestrator.conditions.text import ConsoleContains
from nyx_orch.orchestrator.steps.browser import installation
from nyx_orch.orchestrator.steps.browser.outcome import Told, attempt_from
from support.command import nyx, write
from support.host import lacking
from support.specs import chain, errors, outcome, run_one, run_table, save

SITE = """
    import html, os, time
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
    from urllib.parse import parse_qsl, urlsplit

    GUARD, wall = os.environ["GUARD"], []

    def answer(path, query, cookies):
        match path:
            case "/post":
                wall.append(query["text"])
            case "/wall":
                policy = {"Content-Security-Policy": "script-src 'none'"} if GUARD == "policy" else {}
                return 200, "<h1>Wall</h1>" + (html.escape(wall[0]) if GUARD == "escape" else wall[0]), policy
            case "/cookie":
                return 200, f"you sent {cookies}", {"Set-Cookie": query.get("set", "")}
            case "/cut":
                return 200, "<h1>Wall</h1>", {"Content-Length": "999"}
            case "/slow":
                time.sleep(600)
            case "/late":
                time.sleep(1)
            case "/worker":
                return 200, "", {"Content-Type": "text/javascript"}
            case "/error":
                return 500, "", {}
        return 200, "", {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            status, body, headers = answer(url.path, dict(parse_qsl(url.query)), self.headers["Cookie"])
            self.send_response(status)
            for header in {"Content-Type": "text/html", **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body.encode())

    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
SCRIPT = '<script>console.log("ran", 6 * 7)</script>'
SESSION = "s3ss10n-0f-ann"
LATE = """<script>new SharedWorker("/worker");
    onload = () => document.body.innerHTML = "<img src=/late onerror='console.log(`ran`, 6 * 7)'>"</script>"""
# Chromium, told that one more port is worth a try.
UNGUARDED = """#!/bin/bash
exec {program} "${{@/#--host-resolver-rules=/--host-resolver-rules=MAP 127.0.0.1:{port} 127.0.0.1:{port}, }}"
"""
FORM = """
    <form action=/cookie><input name=set><button>Go</button></form>
    <script>console.log(`[${document.cookie}]`); document.cookie = "theme=dark"</script>
"""


def get(path, client=None, **query):
    return {"http": {"service": "web", "path": path, "query": query} | ({"client": client} if client else {})}


def view(path="/wall", **keys):
    return {"browser": {"service": "web", "path": path} | keys}


def site(*steps, guard="none", **keys):
    web = {"command": ["python3", "-S", "site_.py"], "env": {"GUARD": "{{ vars.guard }}"}}
    own = {"oracle": {"console_contains": "ran 42"}, "vars": {"guard": guard}, "replay": 0, "settle": "100ms"}
    return chain(*steps, **own | keys, environment={"services": {"web": web}})


def fixed_by(guard):
    proof = {"baseline": {"vars": {"guard": "none"}}, "control_shows": {"output_contains": "Wall"}}
    return site(get("/post", text=SCRIPT), view(), guard=guard, **proof)


TABLE = {
    "escaped": ("fixed oracle_silent", fixed_by("escape")),
    "policy": ("fixed oracle_silent", fixed_by("policy")),
    "cut": ("inconclusive step_failed at s0", site(view("/cut"))),
    "loading": (
        "inconclusive timed_out at s1",
        site(get("/post", text="<script>fetch('/slow')</script>"), view() | {"timeout": "2s"}),
    ),
    "late": (
        "confirmed oracle_fired",
        site(get("/post", text=LATE), view()),
    ),
    "no-data": (
        "inconclusive evidence_unreadable",
        site(get("/post", text="<script>fetch('/error')</script>"), view()),
    ),
    "cookies": (
        "confirmed oracle_fired",
        site(
            get("/cookie", "ann", set=f"sid={SESSION}; HttpOnly"),
            get("/cookie", "ann", set="old=1"),
            get("/post", text=FORM),
            view(client="ann", actions=[{"fill": "input", "with": "old=; Max-Age=0"}, {"click": "button"}])
            | {"check": {"console_contains": "[old=1]", "output_contains": f"sid={SESSION}"}},
            get("/cookie", "ann"),
            oracle={"output_matches": f"sent sid={SESSION}; theme=dark$"},
        ),
    ),
}


@pytest.fixture(scope="module")
def _browser():
    for message, _ in installation.missing():
        lacking(message)


@pytest.fixture(scope="module")
def results(_browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    return run_table(folder, TABLE, "--html", "report.html", files={"site_.py": SITE}) | {"folder": folder}


@pytest.mark.parametrize("name", TABLE)
def test_the_verdict(results, name):
    assert outcome(results[name]) == TABLE[name][0], results[name]["message"]


def test_the_evidence_of_a_script_that_ran_and_of_one_that_was_refused(results):
    today, baseline = (run["steps"][-1] for run in results["policy"]["runs"])
    assert (today["console"]["text"], baseline["console"]["text"]) == ("", "ran 42\n")
    assert SCRIPT in today["output"]["text"]
    assert "Content Security Policy" in today["stderr"]["text"]
    assert base64.b64decode(today["screenshot"]["jpeg"]).startswith(b"\xff\xd8")
    assert f'base64,{today["screenshot"]["jpeg"]}"' in (results["folder"] / "report.html").read_text()


def test_a_shared_worker_does_not_keep_a_page_loading(results):
    assert results["late"]["runs"][0]["clean"]


def test_a_page_that_shows_a_secret_has_no_screenshot(results):
    assert results["cookies"]["runs"][0]["steps"][3]["screenshot"] == {"jpeg": None}
    assert SESSION not in json.dumps(results["cookies"])


@pytest.mark.parametrize("tier", ["namespaces", "landlock"])
@pytest.mark.usefixtures("_browser")
def test_a_page_reaches_its_callback_and_no_other_listener(tmp_path, tier):
    """The browser's own rules keep it from one listener. From the other only the sandbox does."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        port, unguarded = first.getsockname()[1], second.getsockname()[1]
        program = installation.chromium()
        wrapper = UNGUARDED.format(program=shutil.which(program), port=unguarded)
        write(tmp_path, {"spec/site_.py": SITE, f"bin/{program}": wrapper})
        (tmp_path / "bin" / program).chmod(0o755)
        env = {"NYX_ORCH_BIRDCAGE_TIER": tier, "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
        if nyx("exec", "--", "true", cwd=tmp_path / "spec", env=env).returncode:
            lacking(f"the {tier} tier does not work here")
        page = f"""<img src="http://localhost:{port}/"><iframe src="http://127.0.0.1:{port}/"></iframe><script>
            new WebSocket("ws://127.0.0.1:{port}/");
            fetch("http://127.0.0.1:{unguarded}/").catch(() => fetch("{{{{ callback_url }}}}"))</script>"""
        spec = site(get("/post", text=page), view(), oracle={"callback": True})
        result = run_one(tmp_path / "spec", spec, env=env)
        assert outcome(result) == "confirmed oracle_fired", result["message"]
        [run] = result["runs"]
        assert run["denied"]
        assert re.search(rf":{unguarded}/ \(net::ERR_(CONNECTION_REFUSED|\w*ACCESS_DENIED)", json.dumps(run))
        for listener in (first, second):
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()


@pytest.mark.parametrize(
    ("lines", "status"),
    [
        ([], Exited(1)),
        ([{"version": "1"}], Signaled(9)),
        ([{"version": "1"}, {"failed": "Page crashed", "timed_out": False}, {"done": True}], Exited(0)),
        ([{"version": "1"}, {"html": "<p>"}, {"done": True}], Exited(0)),
    ],
)
def test_a_visit_that_did_not_end_well_is_never_silent(lines, status):
    printed = Output("\n".join(map(json.dumps, [{"console": "before"}, *lines])).encode())
    ended = Outcome(backend="birdcage", status=status, stdout=printed, stderr=Output(), duration=1)
    attempt = attempt_from(Told(printed.data), ended, False, {}, 1000)
    assert attempt.broken
    answers = [
        ConsoleContains(text).evaluate(attempt.observations, None).holds for text in ("before", "after")
    ]
    assert answers == [True, None]


def test_what_is_missing_is_refused_with_the_command_that_installs_it(tmp_path):
    write(tmp_path, {"without/sitecustomize.py": "import sys; sys.modules['playwright'] = None"})
    env = {"PYTHONPATH": str(tmp_path / "without"), "PATH": os.path.dirname(sys.executable)}
    done = nyx("apply", save(tmp_path, site(view())), cwd=tmp_path, env=env)
    assert done.returncode == 2
    assert "pip install 'nyx-orch[browser]'" in done.stderr
    assert "apt install chromium-headless-shell" in done.stderr


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        (site(get("/")), "`console_contains` could never hold for an `http` step"),
        (site(view() | {"payload": "a", "control": "b"}), "nothing here uses the payload"),
        (site(view("http://elsewhere/")), "a path starts with `/`"),
        (site(view(actions=[{"fill": "input"}])), "`fill` and `with` go together"),
        (site(view(actions=[{"click": "a", "wait": "b"}])), "exclude each other"),
    ],
)
def test_a_step_that_could_not_work_is_refused(tmp_path, spec, said):
    assert said in errors(tmp_path, spec)[0].message
