"""`--cluster`, against a real scheduler and real workers."""

import json
import os
import shutil
import signal
import socket
import subprocess
import uuid
import zipfile

import pytest

from support.cluster import Cluster, finish
from support.command import apply, nyx, write
from support.host import lacking
from support.images import python_image
from support.processes import carrying, eventually
from support.sharing import LEDGER, reads
from support.specs import chain, harness, outcome, save

ON_THE_HOST = ("--backend", "birdcage")
SERVICE = """
    import os
    from http.server import BaseHTTPRequestHandler, HTTPServer

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"HIT" if self.path == "/bad" else b"fine")

    HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
OPEN = "def show(text):\n    print('HIT' if text in ('bad', b'bad') else 'fine')\n"
FIXED = "def show(text):\n    print('fine')\n"
SHOW = "import app; app.show(@PAYLOAD)"
HIT = "print('HIT' if @PAYLOAD == 'bad' else 'fine')"
ECHO = {"run": "echo @PAYLOAD", "payload": "HIT", "control": "fine"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """`plain` names no lane, and offers one folder. `fast` runs only harnesses, and offers nothing."""
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_scheduler()
        (offered := cluster.folder / "offered").mkdir()
        env = wheel_index(cluster.folder / "wheels")
        cluster.start_worker("plain", env=env | {"NYX_ORCH_ALLOW_WRITE": str(offered)})
        cluster.start_worker("fast", "--resources", "fast=2", env=env)
        cluster.wait_for("plain", "fast")
        yield cluster


@pytest.fixture
def project(cluster):
    (folder := cluster.home / uuid.uuid4().hex).mkdir()
    return folder


@pytest.fixture
def own_cluster(tmp_path):
    """With no worker yet."""
    with Cluster(tmp_path) as cluster:
        yield cluster.start_scheduler()


def wheel_index(folder):
    folder.mkdir()
    with zipfile.ZipFile(folder / "nyxdemo-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("nyxdemo.py", OPEN)
        wheel.writestr(
            "nyxdemo-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: nyxdemo\nVersion: 1.0\n"
        )
        wheel.writestr("nyxdemo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("nyxdemo-1.0.dist-info/RECORD", "")
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(folder)}


def save_all(folder, **specs):
    for name, spec in specs.items():
        save(folder, spec | {"name": name}, f"specs/{name}.yaml")


def commit(folder, tag):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", tag], ["tag", tag]):
        subprocess.run([*git, *words], cwd=folder, check=True)


def outcomes(results):
    return {name: outcome(result) for name, result in results.items()}


def sleeper(marker):
    return harness(
        f"import os; os.execvp('sh', ['sh', '-c', 'sleep 200; :', '{marker}', @PAYLOAD])",
        sandbox={"timeout": "5m"},
    )


def mixed_suite(folder):
    """Every way in which a spec names a file, and every verdict. Gives what each should come to."""
    write(folder, {"lib/app.py": OPEN, "old/app.py": OPEN, "web/app.py": SERVICE, "data/bad": "bad"})
    commit(folder, "v1")
    write(folder, {"lib/app.py": FIXED, "old/checks/run.py": "import os, sys\n" + SHOW, "new/app.py": FIXED})
    commit(folder, "v2")
    (folder / "linked").symlink_to(folder / "old")
    used = harness(None, code={"file": "../old/checks/run.py"}, payload={"file": "../data/bad"})
    save(folder, used, "shared/used.yaml")
    head = {"apiVersion": "nyx-orch/v1", "kind": "Base"}
    save(
        folder,
        head | {"workspace": "../../old", "files": {"a": {"file": "../../data/bad"}}},
        "shared/top/base.yaml",
    )
    save(folder, head | {"extends": "top/base.yaml"}, "shared/base.yaml")
    save(folder, head | {"kind": "Steps", "steps": [{"id": "a", "uses": "used.yaml"}]}, "shared/steps.yaml")
    fixtures = {"a": {"file": "../data/bad"}, "b": {"template": "{{ canary }}"}}
    request = {"http": {"service": "web", "path": "/{{ payload }}"}, "payload": "bad", "control": "good"}
    services = {"web": {"command": ["python3", "app.py"], "workspace": "../web"}}
    confirmed = {
        "absolute": harness(SHOW, workspace=str(folder / "old")),
        "linked": harness(SHOW, workspace="../linked"),
        "file": used | {"workspace": "../old"},
        "fixtures": harness("print('HIT' * (open('a').read() == @PAYLOAD))", files=fixtures),
        "hidden": harness(
            "import os; print('HIT' * (@PAYLOAD == 'bad' and not os.path.exists('.git')))", workspace=".."
        ),
        "built": harness(None, build={"run": "echo 'sed s/bad/HIT/' > app"}, payload={"files": "../data/*"})
        | {"harness": {"command": ["sh", "app"], "stdin": "payload"}},
        "uses": chain({"uses": "../shared/used.yaml"}, workspace="../old"),
        "shares": chain({"uses": "../shared/steps.yaml"}, extends="../shared/base.yaml"),
        "service": chain(request, environment={"services": services}),
    }
    save_all(
        folder,
        **confirmed,
        by_git=harness(SHOW, workspace="../lib", baseline={"git": "v1"}),
        by_vars=harness(
            SHOW, workspace="../{{ vars.tree }}", vars={"tree": "new"}, baseline={"vars": {"tree": "old"}}
        ),
        too_new=harness(SHOW, workspace="../new", baseline={"git": "v1"}),
        broken=harness(HIT, code={"setup": "import nothing_here"}),
        many=harness("import time; time.sleep(0.1); print(@PAYLOAD)", matrix={"n": list(range(16))}),
    )
    return (
        dict.fromkeys(confirmed, "confirmed")
        | {"by_git": "fixed", "by_vars": "fixed", "too_new": "inconclusive", "broken": "errored"}
        | {f"many-{n}": "not_confirmed" for n in range(16)}
    )


def test_verdicts_are_the_same_locally_in_shards_and_with_a_worker_killed_halfway(own_cluster):
    cluster, folder = own_cluster, own_cluster.home / "project"
    for name in ("one", "two"):
        cluster.start_worker(name, "--resources", "fast=2 chain=1")
    wanted = mixed_suite(folder)

    def essence(results):
        keys = ("name", "matrix", "path", "verdict", "reason", "ok", "broke_at", "revisions")
        return [{key: result[key] for key in keys} for result in results]

    code, local = apply("specs", *ON_THE_HOST, "--keep", "0", cwd=folder)
    for number in (1, 2, 3):
        apply("specs", *ON_THE_HOST, "--shard", f"{number}/3", "--out", f"../shard-{number}", cwd=folder)
    merged = nyx("report", "../shard-1", "../shard-2", "../shard-3", "--format", "json", cwd=folder)

    cluster.wait_for("one", "two")
    client = cluster.start_apply("specs", *ON_THE_HOST, "--out", "../records", cwd=folder)
    journals = lambda: (cluster.home / "records").glob("*.jsonl")  # noqa: E731
    assert eventually(lambda: any(each.read_text().count("\n") > len(wanted) // 2 for each in journals()))
    cluster.kill("one")
    cluster_code, results, stderr = finish(client)

    assert {name: result["verdict"] for name, result in results.items()} == wanted
    assert (cluster_code, essence(results.values())) == (code, essence(local))
    assert sorted(essence(json.loads(merged.stdout)["results"]), key=str) == sorted(essence(local), key=str)
    assert "worker one was lost" in stderr
    assert {result["backend"]["reason"].partition(":")[0] for result in results.values()} == {
        "on worker one",
        "on worker two",
    }
    assert not cluster.leftovers("two")
    assert eventually(lambda: not cluster.leftovers("one")), cluster.leftovers("one")
    assert not list((cluster.home / "tmp").glob("nyx-orch-*"))


def test_everything_listens_on_loopback_only(cluster):
    import psutil

    roots = [psutil.Process(process.pid) for process in cluster.processes.values()]
    family = [each for root in roots for each in (root, *root.children(recursive=True))]
    hosts = {link.laddr.ip for each in family for link in each.net_connections() if link.status == "LISTEN"}
    assert hosts == {"127.0.0.1"}


def test_a_workspace_goes_to_a_worker_once_and_a_slow_chain_holds_up_no_harness(cluster, project):
    marker = uuid.uuid4().hex
    write(project, {"a/app.py": OPEN, "b/app.py": OPEN, "a/.git/config": "", "a/.nyx-orch/record": ""})
    copies = harness(SHOW, workspace="../{{ matrix.copy }}", matrix={"copy": ["a", "b"], "n": [1, 2, 3, 4]})
    slow = chain({"run": f"sh -c 'sleep 200; :' {marker}", "timeout": "5m"}, workspace="../a")
    save_all(project, a_slow=slow, copies=copies)
    client = cluster.start_apply("specs", *ON_THE_HOST, cwd=project)
    journals = lambda: (project / ".nyx-orch").glob("*.jsonl")  # noqa: E731
    assert eventually(
        lambda: any(each.read_text().count("\n") == 9 for each in journals()) and carrying(marker)
    )
    received = [each.name for each in (cluster.folder / "plain/tmp").glob("nyx-orch-*/trees/*/*")]

    client.send_signal(signal.SIGINT)
    code, results, _ = finish(client)
    assert received == ["app.py"]
    assert code == 130
    assert [result["verdict"] for name, result in results.items() if name != "a_slow"] == ["confirmed"] * 8
    assert not results["a_slow"]["ok"]
    assert not (carrying(marker) or cluster.leftovers("plain") or cluster.leftovers("fast"))


def test_specs_share_an_environment_on_a_worker_which_closes_it_after_the_last(cluster, project):
    marker, starts = uuid.uuid4().hex, cluster.folder / "offered/starts"
    keys = {"env": {"STARTS": str(starts)}, "sandbox": {"allow_write": [str(starts.parent)]}}
    specs = {path: reads("shared", path, **keys) for path in "abc"}
    for spec in specs.values():
        spec["environment"]["services"]["web"]["command"].append(marker)
    write(project / "specs", LEDGER)
    save_all(project, **specs, z=sleeper(waiting := uuid.uuid4().hex))
    client = cluster.start_apply("specs", "--allow-write", starts.parent, *ON_THE_HOST, cwd=project)
    assert eventually(lambda: starts.exists() and starts.read_text().count("shared") == 2)
    assert eventually(lambda: not carrying(marker) and carrying(waiting))
    client.send_signal(signal.SIGINT)
    results = finish(client)[1]
    assert [results[path]["verdict"] for path in "abc"] == ["fixed"] * 3
    assert starts.read_text().count("shared") == 2
    starts.unlink()


def test_fail_fast_stops_the_work_on_the_workers(cluster, project):
    marker = uuid.uuid4().hex
    fails = harness(f"import time; time.sleep(1); {HIT}")
    save_all(project, a=fails, b=sleeper(marker) | {"matrix": {"n": [1, 2, 3, 4]}})
    code, results, _ = cluster.apply("specs", "--fail-fast", cwd=project)
    assert (code, results["a"]["verdict"]) == (1, "confirmed")
    assert not (carrying(marker) or cluster.leftovers("plain") or cluster.leftovers("fast"))


def test_a_spec_gets_only_what_both_the_operator_and_the_worker_grant(cluster, project):
    offered, private = cluster.folder / "offered", cluster.folder / "private"
    write(private, {"note": "HIT"})
    write(project, {"data/note": "the client's"})
    write(cluster.decoys / project.name, {"data/note": "HIT", "specs/only-here": "HIT"})
    (project / "specs").mkdir()
    (project / "specs/link").symlink_to(project / "specs/only-here")

    def reading(path, **sandbox):
        code = "print(@PAYLOAD == 'bad' and os.path.exists(path) and open(path).read())"
        return harness(code, code={"setup": f"import os; path = '{path}'"}, sandbox=sandbox)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        save_all(
            project,
            implied=reading(project / "data/note", allow_read=["../data"]),
            flagged=reading(private / "note", allow_read=[str(private)]),
            written=reading(private / "note", allow_write=[str(private)]),
            port=chain(ECHO, sandbox={"allow_loopback": [port]}),
            link=reading("link"),
            both=harness(f"open('{offered}/' + @PAYLOAD, 'w')", sandbox={"allow_write": [str(offered)]}),
        )
        flags = ("--allow-write", private, "--allow-write", offered, "--allow-loopback", port)
        code, results, _ = cluster.apply("specs", *flags, *ON_THE_HOST, cwd=project)

    refused = ("implied", "flagged", "written", "port")
    assert {outcome(results[name]) for name in refused} == {"errored sandbox_failed"}
    assert outcome(results["link"]) in ("not_confirmed oracle_silent", "inconclusive sandbox_denied")
    assert outcome(results["both"]) == "not_confirmed oracle_silent"
    assert all("NYX_ORCH_ALLOW_" in results[name]["message"] for name in refused)
    assert results["both"]["backend"]["reason"].startswith("on worker plain")
    assert (code, sorted(os.listdir(offered))) == (3, ["bad", "good"])


def test_the_operators_flags_and_variables_reach_the_workers(cluster, project):
    packaged = harness("import nyxdemo; nyxdemo.show(@PAYLOAD)", code={"requirements": ["nyxdemo==1.0"]})
    told = harness(
        "import os; print(os.environ['TOKEN'], @PAYLOAD == 'bad' and os.environ['WORD'])",
        vars={"word": "no"},
        sandbox={"env": {"WORD": "{{ vars.word }}"}},
    )
    save_all(project, packaged=packaged, told=told)
    flags = ("--allow-install", "--env", "TOKEN", "--var", "word=HIT")
    _, results, stderr = cluster.apply("specs", *flags, cwd=project, env={"TOKEN": "canary-0123456789"})
    assert set(outcomes(results).values()) == {"confirmed oracle_fired"}
    assert "canary-0123456789" not in json.dumps(results) + stderr + cluster.log("plain") + cluster.log(
        "fast"
    )


def test_a_spec_that_every_worker_refuses_is_errored(cluster, project):
    save_all(project, one=harness())
    code, results, _ = cluster.apply("specs", "--min-isolation", "vm", cwd=project)
    assert (code, outcomes(results)) == (3, {"one": "errored sandbox_failed"})
    assert results["one"]["message"].count("--min-isolation vm rules out birdcage") == 2


def test_compose_repos_travel_with_what_they_mount_and_with_their_history(cluster, project):
    served = {
        "image": python_image(),
        "command": ["python3", "-m", "http.server", "8000", "--directory", "/pages"],
        "expose": ["8000"],
        "volumes": ["../pages:/pages"],
        "environment": {"WORD": "${WORD}"},
    }
    write(
        project,
        {"site/compose.yaml": json.dumps({"services": {"web": served}}), "test.env": "WORD=canary-word"},
    )
    write(project, {"pages/bad": "HIT", "pages/good": "canary-word"})
    commit(project, "v1")
    write(project, {"pages/bad": "fine"})
    request = {"http": {"service": "site-web", "path": "/{{ payload }}"}, "payload": "bad", "control": "good"}
    environment = {"repos": {"site": "../site"}, "env_file": "../test.env", "reuse": True}
    save_all(project, one=chain(request, environment=environment, baseline={"git": "v1"}))
    _, results, _ = cluster.apply("specs", *ON_THE_HOST, cwd=project)
    assert results["one"]["verdict"] == "fixed", results["one"]["message"]
    assert "canary-word" not in json.dumps(results)


def test_specs_that_can_run_nowhere_are_errored(own_cluster):
    cluster, folder, marker = own_cluster, own_cluster.home, uuid.uuid4().hex
    cluster.start_worker("only", "--resources", "fast=1")
    save_all(folder, a_chain=chain(ECHO), running=sleeper(marker), waiting=harness())
    cluster.wait_for("only")
    client = cluster.start_apply("specs", "--cluster-wait", "500ms", cwd=folder)
    journals = lambda: (folder / ".nyx-orch").glob("*.jsonl")  # noqa: E731
    assert eventually(
        lambda: carrying(marker) and any("chain lane" in each.read_text() for each in journals())
    )
    cluster.kill("only")

    code, results, _ = finish(client)
    assert (code, set(outcomes(results).values())) == (3, {"errored sandbox_failed"})
    assert results["a_chain"]["message"] == "no worker has the chain lane"
    assert all("has no worker" in results[name]["message"] for name in ("running", "waiting"))
    assert eventually(lambda: not carrying(marker) and not cluster.leftovers("only"))


def test_a_paused_worker_is_said_to_be_paused(own_cluster):
    from distributed import Client, Status

    cluster, folder, marker = own_cluster, own_cluster.home, uuid.uuid4().hex
    cluster.start_worker("only", "--no-nanny")
    save_all(folder, running=sleeper(marker))
    cluster.wait_for("only")
    client = cluster.start_apply("specs", "--cluster-wait", "500ms", cwd=folder)
    assert eventually(lambda: carrying(marker))
    with Client(cluster.address, set_as_default=False) as dask:
        dask.run(lambda dask_worker: setattr(dask_worker, "status", Status.paused))

    code, results, stderr = finish(client)
    assert code == 3
    assert "paused: only" in results["running"]["message"]
    assert "--memory-limit" in stderr
    assert "left the cluster" not in stderr


def test_specs_are_errored_when_the_scheduler_dies(own_cluster):
    save_all(own_cluster.home, one=harness())
    client = own_cluster.start_apply("specs", "--cluster-wait", "3s", cwd=own_cluster.home)
    assert eventually(lambda: any((own_cluster.home / ".nyx-orch").glob("run-*")))
    own_cluster.kill("scheduler")
    code, results, _ = finish(client)
    assert (code, outcomes(results)) == (3, {"one": "errored sandbox_failed"})


def test_a_spec_that_kills_each_worker_is_errored_and_the_others_still_run(own_cluster):
    import psutil

    cluster, folder, marker = own_cluster, own_cluster.home, uuid.uuid4().hex
    cluster.start_worker("only", "--resources", "fast=2")
    save_all(folder, a_deadly=sleeper(marker), others=harness(HIT, matrix={"n": [1, 2, 3]}))
    cluster.wait_for("only")
    client = cluster.start_apply("specs", "--cluster-wait", "2m", cwd=folder)
    nanny = psutil.Process(cluster.processes["only"].pid)
    for _ in range(3):
        assert eventually(lambda: carrying(marker))
        (worker,) = (child for child in nanny.children() if "spawn_main" in " ".join(child.cmdline()))
        worker.kill()
        assert eventually(lambda: not carrying(marker))

    _, results, _ = finish(client)
    assert "was lost or paused: only, only, only" in results.pop("a_deadly")["message"]
    assert list(outcomes(results).values()) == ["confirmed oracle_fired"] * 3


def test_workers_with_another_version_or_none_are_named(own_cluster):
    cluster = own_cluster
    changes = {
        "older": "import nyx_orch.orchestrator.version as v; v.VERSION = '0.0.1'",
        "bare": "import sys; sys.modules['nyx_orch'] = None",
        "future": "import sys; sys.version = '3.99' + sys.version[4:]",
    }
    for name, code in changes.items():
        write(cluster.folder, {f"{name}.py": code})
        cluster.start_worker(name, "--no-nanny", "--preload", cluster.folder / f"{name}.py")
    save_all(cluster.home, one=harness())
    cluster.wait_for(*changes)
    code, results, stderr = cluster.apply("specs", cwd=cluster.home)
    assert (code, results) == (2, {})
    assert "worker older has nyx-orch 0.0.1" in stderr
    assert "worker bare does not have nyx-orch" in stderr
    assert "worker future runs Python 3.99" in stderr


def certificate(folder, name):
    """It signs itself, so it is its own authority."""
    if not shutil.which("openssl"):
        lacking("openssl is not installed")
    cert, key = folder / f"{name}.pem", folder / f"{name}.key"
    make = ["openssl", "req", "-x509", "-nodes", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    subprocess.run(
        [*make, "-subj", f"/CN={name}", "-out", cert, "-keyout", key], check=True, capture_output=True
    )
    return "--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key


def test_tls_admits_only_those_with_the_clusters_certificate(tmp_path):
    ours, strangers = certificate(tmp_path, "ours"), certificate(tmp_path, "stranger")
    with Cluster(tmp_path, *ours) as cluster:
        cluster.start_scheduler().start_worker("only", "--no-nanny", "--protocol", "tls")
        save_all(cluster.home, one=harness(HIT))
        cluster.wait_for("only")
        tries = {
            "ours": ours,
            "no files": (),
            "another authority": strangers,
            "an unsigned client": ours[:2] + strangers[2:],
            "no key": (*ours[:4], "--tls-key", ours[1]),
        }
        clients = {
            name: cluster.start_apply("specs", *flags, cwd=cluster.home) for name, flags in tries.items()
        }
        ended = {name: finish(client) for name, client in clients.items()}
    assert outcomes(ended.pop("ours")[1]) == {"one": "confirmed oracle_fired"}
    assert {code for code, _, _ in ended.values()} == {2}
    assert "needs --tls-ca-file" in ended["no files"][2]
    assert "one authority signed both" in ended["another authority"][2]
    assert "certificate" in ended["an unsigned client"][2]
    assert "the TLS files cannot be used" in ended["no key"][2]


def test_an_unreachable_scheduler_is_a_clear_error(tmp_path):
    save(tmp_path, harness())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        done = nyx("apply", ".", "--cluster", address, cwd=tmp_path, timeout=60)
    assert done.returncode == 2
    assert f"cannot reach a scheduler at tcp://{address}" in done.stderr
    assert len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    ("address", "spec", "said"),
    [
        ("tcp://127.0.0.1:1", harness(), "pip install 'nyx-orch[cluster]'"),
        ("tcp://127.0.0.1:1", harness(baseline={"git": "v1"}), "is not in a git repository"),
        ("tcp://127.1:1", harness(), "pip install 'nyx-orch[cluster]'"),
        ("localhost:1", harness(), "pip install 'nyx-orch[cluster]'"),
        ("[::1]:1", harness(), "pip install 'nyx-orch[cluster]'"),
        # A spelling of loopback that is not known as one stands in for another machine.
        ("127.1:1", harness(), "to permit it, write tcp://127.1:1"),
        ("", harness(), "write tls://HOST:PORT"),
        ("127.0.0.1", harness(), "write tls://HOST:PORT"),
        ("http://127.0.0.1:1", harness(), "write tls://HOST:PORT"),
        ("127.0.0.1:99999", harness(), "write tls://HOST:PORT"),
    ],
)
def test_what_is_wrong_is_said_before_connecting(tmp_path, address, spec, said):
    write(tmp_path, {"without/distributed.py": "raise ImportError"})
    save(tmp_path, spec)
    done = nyx(
        "apply", ".", "--cluster", address, cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "without")}
    )
    assert done.returncode == 2
    assert said in done.stderr
