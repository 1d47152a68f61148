"""Real services: `prepare`, `job`, `ports`, `user`, steps `in` one, and the aids for one that fails."""

import re
import urllib.error
import urllib.request

import pytest

from nyx_orch.orchestrator import api
from nyx_orch.orchestrator.permissions import Permissions
from support.backends import TIERS, opened
from support.command import nyx, write
from support.images import bare_image, shell_image
from support.specs import chain, errors, outcome, run_one, run_table, save

FIRED = "confirmed oracle_fired"
FAILED = "errored environment_failed"
SERVE = "exec python3 -m http.server --bind 127.0.0.1 $PORT"
# Like a database, it writes what it was told only as it shuts down.
STORE = """
import os, signal, socket, sys, time
path = os.path.expanduser("~/rows")
rows = open(path).read() if os.path.exists(path) else ""
signal.signal(signal.SIGTERM, lambda *_: (time.sleep(0.05), open(path, "w").write(rows), sys.exit()))
listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
while True:
    with listener.accept()[0] as caller:
        if row := caller.recv(99).decode():
            rows += row
            caller.sendall(rows.encode())
"""
TELL = """
import os, socket, sys
caller = socket.create_connection(("127.0.0.1", int(os.environ["NYX_SERVICE_DB_URL"].split(":")[2])))
caller.sendall(sys.argv[1].encode())
print(caller.recv(999).decode())
"""
CALL = "python3 -c 'import sys, urllib.request as web; web.urlopen(sys.argv[1])' $URL"
FILES = {"store.py": STORE, "tell.py": TELL, "gate": "shut", "old": "there"}
DB = {"command": ["python3", "store.py"]}
IDLE = {"command": "echo up; exec python3 store.py", "ready": {"log": "up"}}


def on(services, *steps, shows="HIT", **keys):
    keys = {"oracle": {"output_matches": shows}, "settle": 0, "replay": 0} | keys
    return chain(*steps, environment={"services": services}, **keys)


def inside(script, **keys):
    return {"in": "web", "run": script} | keys


def job(command, *depends_on, **keys):
    return {"job": True, "command": command, "depends_on": list(depends_on)} | keys


TABLE = {
    "what-prepare-and-its-dependencies-leave": (
        FIRED,
        on(
            {
                "db": DB | {"prepare": "printf made, > ~/rows"},
                "once": job("python3 tell.py once,", "db"),
                "each": job('python3 tell.py "$NYX_CANARY,"', "db"),
                "web": IDLE
                | {"depends_on": ["once", "each"], "prepare": "python3 tell.py prepared, > view; rm old"},
            },
            inside("cat view; ls old || python3 tell.py @PAYLOAD", payload="bad", control="good"),
            shows=r"^made,once,prepared,\nmade,once,prepared,{{ canary }},bad\n$",
        ),
    ),
    "a-dependency-outlasts-its-shell": (
        FIRED,
        on(
            {
                "db": {"command": "python3 store.py; true"},
                "web": IDLE | {"depends_on": ["db"], "prepare": "python3 tell.py HIT"},
            },
            inside("python3 tell.py ,"),
        ),
    ),
    "prepare-sees-nothing-of-a-pass": (
        FIRED,
        on(
            {
                "web": IDLE
                | {
                    "env": {"KEY": "{{ canary | sha256 }}", "PLAIN": "plain"},
                    "prepare": 'echo "$NYX_CANARY$KEY$PLAIN" secret* > seen; printf +more >> fixed',
                }
            },
            inside("cat seen fixed secret"),
            files={"secret": {"template": "{{ canary }}"}, "fixed": "fixed"},
            shows=r"^plain secret\*\nfixed\+more{{ canary }}$",
        ),
    ),
    "an-undo-is-prepared-apart": (
        "fixed oracle_silent",
        on(
            {"web": IDLE | {"prepare": "mv gate built"}},
            inside("cat built; test ! -e gate; echo @PAYLOAD", payload="bad", control="good"),
            shows=r"open\s*bad",
            baseline={"undo": {"file": "gate", "replace": "shut", "with": "open"}},
        ),
    ),
    "prepare-fails": (FAILED, on({"web": IDLE | {"prepare": "echo no table >&2; exit 4"}}, inside("true"))),
    "job-fails": (FAILED, on({"seed": job("echo no row; exit 5")}, {"run": "echo HIT"})),
    "job-hangs": (FAILED, on({"seed": job("sleep 99", ready={"within": "200ms"})}, {"run": "echo HIT"})),
    "further-ports": (
        FIRED,
        on(
            {
                "web": {
                    "ports": ["my-admin"],
                    "command": "(sleep 0.3; echo $PORT_MY_ADMIN > port; "
                    "exec python3 -m http.server --bind 127.0.0.1 $PORT_MY_ADMIN) & exec python3 store.py",
                }
            },
            {"http": {"service": "web", "port": "my-admin", "path": "/port"}},
            shows="^{{ services.web.ports['my-admin'] }}$",
        ),
    ),
    "not-root": (
        FIRED,
        on(
            {"web": IDLE | {"user": "nobody", "prepare": "id -u > ~/then"}},
            inside("cat ~/then; id -u; test -O ~/then"),
            shows=r"^[1-9]\d*\n[1-9]\d*\n$",
        ),
    ),
    "not-root-reaches-the-callback": (
        FIRED,
        on(
            {"web": IDLE | {"user": "nobody"}},
            inside(CALL, env={"URL": "{{ callback_url }}"}),
            oracle={"callback": True},
        ),
    ),
    "prepare-follows-the-build": (
        FIRED,
        on(
            {"web": IDLE | {"prepare": "echo prepared >> made"}},
            inside("cat made"),
            build={"run": "echo built > made"},
            shows=r"^built\nprepared\n$",
        ),
    ),
    "in-shares-files-and-variables": (
        FIRED,
        on(
            {"web": {"command": SERVE, "env": {"A": "service", "B": "service"}}},
            inside('echo "$A $B" @PAYLOAD > note', env={"B": "step"}, payload="bad", control="good"),
            {"http": {"service": "web", "path": "/note"}},
            sandbox={"env": {"A": "chain"}},
            shows="service step bad",
        ),
    ),
    "in-finds-what-an-earlier-step-left": (
        FIRED,
        on(
            {"web": IDLE},
            inside("touch @PAYLOAD", payload="bad", control="good"),
            inside(["true"]),
            oracle={"sink_probe": "bad"},
        ),
    ),
    "in-times-out": ("inconclusive timed_out", on({"web": IDLE}, inside("sleep 99", timeout="200ms"))),
}


@pytest.fixture(scope="module", params=TIERS)
def results(request, tmp_path_factory):
    with opened(request.param):
        pass
    tier = {"NYX_ORCH_BIRDCAGE_TIER": request.param}
    return run_table(tmp_path_factory.mktemp("services"), TABLE, files=FILES, env=tier)


@pytest.mark.parametrize("name", TABLE)
def test_verdict(results, name):
    assert outcome(results[name]).partition(" at ")[0] == TABLE[name][0], results[name]["message"]


def test_a_failure_shows_its_log(results):
    assert re.search(r"(?s)`prepare` of web failed \(exit 4\).*no table", results["prepare-fails"]["message"])
    assert re.search(r"(?s)seed failed \(exit 5\).*no row", results["job-fails"]["message"])


def test_equal_specs_are_prepared_once_and_others_apart(tmp_path):
    (out := tmp_path / "out").mkdir()

    def spec(word):
        web = IDLE | {"prepare": f'echo "$WORD" >> {out}/count; echo "$WORD" > said', "env": {"WORD": word}}
        step = inside("cat said; echo @PAYLOAD", payload="bad", control="good")
        return FIRED, on({"web": web}, step, shows=rf"{word}\nbad", sandbox={"allow_write": [str(out)]})

    table = {"a": spec("one"), "b": spec("one"), "c": spec("two")}
    results = run_table(tmp_path / "specs", table, "--allow-write", out, files=FILES)
    assert [outcome(each) for each in results.values()] == [FIRED] * 3
    assert sorted((out / "count").read_text().split()) == ["one", "two"]


def test_a_session_prepares_again_after_an_edit(tmp_path):
    write(tmp_path, FILES)
    path = save(tmp_path, on({"web": IDLE | {"prepare": "cp gate built"}}, inside("cat built"), shows="open"))
    permissions = Permissions(current_folder=tmp_path)
    with api.Session(permissions) as session:
        [before] = session.results(cases := api.load([str(path)], permissions))
        write(tmp_path, {"gate": "open"})
        [after] = session.results(cases)
    assert (before.verdict == "confirmed", after.verdict) == (False, "confirmed")


@pytest.mark.parametrize(
    ("services", "step", "message"),
    [
        (
            {"web": DB | {"prepare": ["echo", "{{ canary }}"]}},
            {"run": "true"},
            "before any pass has a `canary`",
        ),
        (
            {
                "db": {"command": ["db", "{{ unique }}"]},
                "web": DB | {"prepare": "true", "depends_on": ["db"]},
            },
            {"run": "true"},
            "before any pass has a `unique`",
        ),
        ({"web": job("true", ready={"log": "x"})}, {"run": "true"}, "ready when it has exited 0"),
        ({"web": job("true")}, inside("true"), "`web` is a job"),
        ({"web": DB | {"ports": ["a-b", "A_b"]}}, {"run": "true"}, "would both be PORT_A_B"),
        ({"web": DB | {"ports": [8080]}}, {"run": "true"}, "cannot be `8080`"),
        ({"web": DB | {"ports": 3}}, {"run": "true"}, "cannot be `3`"),
        ({"web": DB | {"user": "root"}}, {"run": "true"}, "root"),
        ({"web": DB | {"ports": ["admin"]}}, {"http": {"service": "web", "port": "admn"}}, "no port `admn`"),
        ({"web": DB}, {"in": "web", "http": {"service": "web"}}, "only a `run` step"),
        ({"web": DB}, inside("true", payload="a", control="b"), "would never arrive"),
    ],
)
def test_bad_input(tmp_path, services, step, message):
    [problem] = errors(tmp_path, on(services, step))
    assert message in problem.message


def test_a_backend_that_cannot_keep_a_view_is_refused_before_anything_runs(tmp_path):
    save(tmp_path, on({"web": DB | {"prepare": "true"}}, {"run": "true"}, sandbox={"image": shell_image()}))
    done = nyx("apply", "spec.yaml", cwd=tmp_path)
    assert done.returncode == 2
    assert re.search(r"spec.yaml:\d+:\d+: error: the docker backend cannot keep a view", done.stderr)


def test_a_step_runs_in_a_container(tmp_path):
    compose = f"""
        services:
          web:
            image: {shell_image()}
            command: [httpd, -f, -p, "8080", -h, /data]
            expose: [8080]
            user: nobody
            working_dir: /data
            environment: {{OWN: own}}
          bare: {{image: "{bare_image()}", command: [/usr/bin/busybox, sleep, "99"]}}
    """
    write(tmp_path, {"shop/compose.yaml": compose})
    seed = 'printf "%s|" "$OWN" "$LINES" @PAYLOAD "$(id -u)" > note'
    spec = chain(
        {
            "in": "shop-bare",
            "run": ["/usr/bin/busybox", "echo", "first"],
            "check": {"output_contains": "first"},
        },
        {
            "in": "shop-web",
            "run": seed,
            "env": {"LINES": "a\nb"},
            "payload": "it's $bad\n",
            "outputs": {"note": {"file": "note"}},
        },
        {"http": {"service": "shop-web", "path": "/note"}},
        environment={"repos": {"shop": "shop"}},
        oracle={"output_contains": "own|a\nb|it's $bad\n|65534|"},
        replay=0,
    )
    assert outcome(result := run_one(tmp_path, spec)) == FIRED, result["message"]

    # The client's own exit code must not pass for the command's.
    missing = {"in": "shop-bare", "run": "echo @PAYLOAD", "payload": "bad"}
    spec["steps"] = [{"id": "s0", "rejected_when": {"exit_code": [1, 126, 127]}} | missing]
    assert outcome(run_one(tmp_path, spec)) == "errored sandbox_failed"


def test_exec_opens_a_service_even_if_it_does_not_start(tmp_path):
    write(tmp_path, FILES)
    web = {"prepare": "echo prepared > made", "env": {"OWN": "own"}, "depends_on": ["db"]}
    look = ("--", "sh", "-c", "cat made; echo $OWN; python3 tell.py row")
    save(tmp_path, on({"db": DB, "web": web | IDLE}, {"run": "true"}))
    done = nyx("exec", "--spec", "spec.yaml", "--in", "web", *look, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr) == (0, "prepared\nown\nrow\n", "")

    save(tmp_path, on({"db": DB, "web": web | {"command": "echo no config; exit 1"}}, {"run": "true"}))
    done = nyx("exec", "--spec", "spec.yaml", *look, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "prepared\nown\nrow\n")
    assert "no config" in done.stderr


def test_exec_can_try_a_failed_prepare_or_job_again(tmp_path):
    write(tmp_path, FILES)
    db = DB | {"prepare": "printf made, > ~/rows"}
    for web in (IDLE | {"prepare": "exit 4", "depends_on": ["db"]}, job("exit 4", "db")):
        save(tmp_path, on({"db": db, "web": web}, {"run": "true"}))
        done = nyx(
            "exec", "--spec", "spec.yaml", "--in", "web", "--", "python3", "tell.py", "row", cwd=tmp_path
        )
        assert (done.returncode, done.stdout) == (0, "made,row\n") and "web failed (exit 4)" in done.stderr


def test_env_up_holds_local_services_until_down(tmp_path):
    write(work := tmp_path / "work", FILES)
    (tmp_path / "tmp").mkdir()
    get = urllib.request.build_opener(urllib.request.ProxyHandler({})).open

    def env(*words, stdin=None):
        variables = {"TMPDIR": str(tmp_path / "tmp"), "TOKEN": "s3cr3t-t0k3n"}
        return nyx("env", *words, cwd=work, env=variables, stdin=stdin)

    broken = save(work, on({"web": {"command": "echo no config; exit 1"}}, {"run": "true"}))
    failed = env("up", "-", stdin=broken.read_text())
    assert (failed.returncode, "no config" in failed.stderr) == (3, True)

    save(work, on({"web": {"command": SERVE}, "seed": job('echo "seeded $TOKEN"')}, {"run": "true"}))
    try:
        old, new = (
            re.search(r"web +running +(\S+)", env("up", "spec.yaml", "--env", "TOKEN").stdout)[1]
            for _ in "ab"
        )
        assert get(f"http://{new}/gate").read() == b"shut"
        status = env("status", "spec.yaml").stdout
        assert (new in status, old in status, "exit 0" in status) == (True, False, True)
        logs = env("logs", "spec.yaml").stdout
        assert ("GET /gate" in logs, "seed | seeded" in logs, "s3cr3t" in logs) == (True, True, False)
    finally:
        assert env("down", "spec.yaml").stdout.startswith("removed")
    with pytest.raises(urllib.error.URLError):
        get(f"http://{new}/gate")
    assert not list((tmp_path / "tmp").iterdir())
