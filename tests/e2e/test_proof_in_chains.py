"""Undo and git baselines for local services, for compose repos and on a cluster."""

import json

import pytest

from support.cluster import Cluster
from support.history import FIXED, VULNERABLE, Repo
from support.images import python_image
from support.proofs import EDIT, FILES, ORACLE, PATCH, check_row, fixed_repo, traversal
from support.specs import chain, run_table, save

ON_THE_HOST = ("--backend", "birdcage")
SERVICE = """
    import os, socketserver, traceback
    from http.server import BaseHTTPRequestHandler
    import app

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            try:
                status, text = 200, app.read(self.headers.get("Report", "march.txt"))
            except ValueError:
                status, text = 403, ""
                if self.path == "/quietly":
                    status = 200
                    traceback.print_exc()
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    address = os.environ.get("HOST", "127.0.0.1"), int(os.environ["PORT"])
    socketserver.TCPServer(address, Handler).serve_forever()
"""
SERVED = {"serve.py": SERVICE}


def read(service, path="/", **keys):
    request = {"service": service, "path": path, "headers": {"Report": "{{ payload }}"}}
    values = {"payload": "../private.txt", "control": "march.txt"}
    return (
        {"http": request} | values | ({"rejected_when": {"http_status": 403}} if path == "/" else {}) | keys
    )


def served(baseline, step=None, folders=("web",), files=FILES):
    services = {name: {"command": ["python3", "serve.py"], "workspace": name} for name in folders}
    keys = {"environment": {"services": services}, "files": files, "oracle": ORACLE}
    return chain(step or read("web"), baseline=baseline, expect=None, **keys)


BOTH = ("web", "other")
SERVICES = {
    "edit": ("fixed undo", served({"undo": EDIT | {"in": "web"}})),
    "patch": ("fixed undo", served({"undo": {"patch": "fix.patch", "in": "web"}})),
    "commit": ("fixed undo", served({"undo": {"commit": "fix", "in": "web"}}, folders=BOTH)),
    "wrong-service": (
        "inconclusive baseline_not_confirmed",
        served({"undo": {"commit": "fix", "in": "other"}}, folders=BOTH),
    ),
    "two-repos": ("fixed undo", served({"git": {"web": "v1", "other": "v1"}}, folders=BOTH)),
    "witness": (
        "not_confirmed witness",
        served(None, read("web", witness="own"), files=FILES | {"reports/own": FILES["private.txt"]}),
    ),
    "swallowed": (
        ("inconclusive error_swallowed", "the log of web"),
        served({"git": "v1"}, read("web", "/quietly")),
    ),
}


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    folder = tmp_path_factory.mktemp("services")
    web, _ = (fixed_repo(folder / name, SERVED) for name in BOTH)
    return run_table(folder, SERVICES, files={"fix.patch": PATCH}), web.fix


@pytest.mark.parametrize("name", SERVICES)
def test_local_services(services, name):
    check_row(SERVICES, services[0], name)


def test_only_the_repo_whose_commit_stops_it_is_named(services):
    results, fix = services
    assert [(each["repo"], each["commit"]) for each in results["two-repos"]["fixed_by"]] == [("web", fix)]


def test_an_undo_reaches_a_compose_repo_and_leaves_the_checkout_alone(tmp_path):
    web = {
        "image": python_image(),
        "command": ["python3", "serve.py"],
        "working_dir": "/srv",
        "environment": {"HOST": "0.0.0.0", "PORT": "8000"},
        "expose": [8000],
        "volumes": [".:/srv"],
    }
    own = {
        "compose.yaml": json.dumps({"services": {"web": web}}),
        "reports/march.txt": "",
        "private.txt": "HIT",
    }
    repo = fixed_repo(tmp_path / "shop", SERVED | own)
    before = repo.state()
    keys = {"environment": {"repos": {"shop": "shop"}, "reuse": True}, "replay": 0}
    table = {"one": ("fixed undo", chain(read("shop-web"), baseline={"undo": {"commit": "fix"}}, **keys))}
    check_row(table, run_table(tmp_path, table, *ON_THE_HOST), "one")
    assert repo.state() == before


def test_workers_prove_a_fix_without_seeing_the_repository(tmp_path):
    table = {
        "git": (("fixed undo", "(Check the path)"), traversal("web", {"git": "v1"})),
        "commit": ("fixed undo", traversal("web", {"undo": {"commit": "fix"}})),
        "patch": ("fixed undo", traversal("web", {"undo": {"patch": "fix.patch"}})),
        "files-come-and-go": ("fixed undo", traversal("package", {"undo": {"commit": "HEAD"}})),
        "service": ("fixed undo", served({"undo": EDIT | {"in": "web"}}) | {"replay": 0}),
        "blind": (
            "inconclusive baseline_not_confirmed",
            traversal("web", {"undo": EDIT | {"replace": "not a report", "with": "no"}}),
        ),
    }
    with Cluster(tmp_path) as cluster:
        cluster.start_scheduler().start_worker("only")
        fixed_repo(cluster.home / "web", SERVED).commit({"notes.txt": ""})
        package = Repo(cluster.home / "package")
        package.commit({"app.py": VULNERABLE})
        package.git("rm", "app.py")
        package.commit(
            {"app/__init__.py": "# A package comes before a module.\n" * 9 + "from safe import read"}
        )
        package.write({"safe.py": FIXED})
        save(cluster.home, PATCH, "fix.patch")
        names = [save(cluster.home, spec | {"name": n}, f"{n}.yaml").name for n, (_, spec) in table.items()]
        cluster.wait_for("only")
        _, results, said = cluster.apply(*names, *ON_THE_HOST, cwd=cluster.home)
    assert results.keys() == table.keys(), said
    for name in table:
        check_row(table, results, name)
    assert "looking for the fix" in said
