"""A Django project's regression suite as specs, beside the same checks in pytest, which proves nothing."""

import json
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.ratios import Ratio, Unmeasurable, command, medians
from benchmarks.scale import PYTHON, WITH_PLAIN_PYTHON, cost

DJANGO = "django==5.1.4"
PYTEST = "pytest==8.3.4", "pytest-forked==1.6.0"
QUEUES = 50
CHECK = "if ticket['owner'] != user:"
NO_CHECK = "if not user:"

START = """\
import os, django
os.environ.setdefault("DJANGO_SETTINGS_MODULE", "desk.settings")
django.setup()
import desk.urls
"""
SETTINGS = """\
SECRET_KEY = "benchmark"
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "desk.urls"
INSTALLED_APPS = ["django.contrib." + app for app in "admin auth contenttypes messages sessions".split()]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "desk.db"}}
"""
URLS = f"""\
from importlib import import_module
from django.contrib import admin
from django.urls import path

urlpatterns = [path("admin/", admin.site.urls)]
urlpatterns += [path(f"{{n}}/<key>", import_module(f"desk.queue{{n}}").page) for n in range({QUEUES})]
"""
QUEUE = """\
from django.contrib.auth.models import Group
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse

TICKETS = {"own": {"owner": "ann", "text": "printer jam"}, "other": {"owner": "bob", "text": "pay dispute"}}

def show(user, key):
    ticket = TICKETS[key]
    CHECK
        raise PermissionDenied(key)
    return ticket["text"]

def page(request, key):
    Group.objects.get_or_create(name=__name__)
    return HttpResponse(show("ann", key))
"""
# Twenty of these in each queue make some 11,000 lines.
BALLAST = """
def overdue_NUMBER(tickets, today):
    late = []
    for ticket in tickets:
        days = (today - ticket["opened"]).days
        if days > NUMBER and not ticket.get("closed"):
            late.append((days, ticket["owner"]))
    if len(late) > 1000:
        raise OverflowError(len(late))
    return [owner for _, owner in sorted(late, reverse=True)]
"""
MANAGE = f"""{START}\
import sys, wsgiref.simple_server
from django.core import management, wsgi

if "migrate" in sys.argv:
    management.call_command("migrate", verbosity=0)
if "serve" in sys.argv:
    address = "127.0.0.1", int(os.environ["PORT"])
    wsgiref.simple_server.make_server(*address, wsgi.get_wsgi_application()).serve_forever()
"""
UNIT_TESTS = f"""{START}\
import importlib, pytest
from django.core.exceptions import PermissionDenied

@pytest.mark.parametrize("n", range({QUEUES}))
def test_owner(n):
    queue = importlib.import_module(f"desk.queue{{n}}")
    assert queue.show("ann", "own") == "printer jam"
    with pytest.raises(PermissionDenied):
        queue.show("ann", "other")
"""
SERVER_TESTS = """\
import http.client, os, socket, subprocess, sys, time, pytest

def status(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", path)
    return connection.getresponse().status

@pytest.fixture(scope="module")
def port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        number = probe.getsockname()[1]
    argv = [sys.executable, "manage.py", "migrate", "serve"]
    with subprocess.Popen(argv, env={**os.environ, "PORT": str(number)}) as server:
        while server.poll() is None and socket.socket().connect_ex(("127.0.0.1", number)):
            time.sleep(0.01)
        yield number
        server.terminate()
    os.unlink("desk.db")

@pytest.mark.parametrize("n", range(30))
def test_owner(port, n):
    assert (status(port, f"/{n}/own"), status(port, f"/{n}/other")) == (200, 403)
"""

Spec = dict[str, Any]
VALUES = {"payload": "other", "control": "own"}


def harness(queue: int) -> Spec:
    code = {
        "lang": "python",
        "requirements": [DJANGO],
        "preload": START,
        "setup": f"from desk import queue{queue} as queue",
        "invoke": "print(queue.show('ann', @PAYLOAD))",
    }
    return {"kind": "Harness", "harness": code, "rejected_when": {"raised": "PermissionDenied"}, **VALUES}


def harness_with_undo(queue: int) -> Spec:
    undo = {"file": f"desk/queue{queue}.py", "replace": CHECK, "with": NO_CHECK}
    return harness(queue) | {"baseline": {"undo": undo}}


def chain(queue: int) -> Spec:
    web = {"prepare": "python3 manage.py migrate", "command": "exec python3 manage.py serve"}
    request = {"service": "web", "path": f"/{queue}/{{{{ payload }}}}"}
    return {
        "kind": "Chain",
        "environment": {"share": True, "services": {"web": web | {"requirements": [DJANGO]}}},
        "steps": [{"id": "read", "http": request, "rejected_when": {"http_status": 403}, **VALUES}],
    }


# What they are, how to write one and how many, pytest's arguments, and the limit.
SUITES: list[tuple[str, Callable[[int], Spec], int, list[str], float]] = [
    ("harnesses with `preload`", harness, QUEUES, ["test_unit.py", "--forked"], 5),
    ("harnesses, each with its own undo", harness_with_undo, QUEUES, ["test_unit.py", "--forked"], 15),
    ("chains with `share`", chain, 30, ["test_server.py"], 5),
]


def measure() -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as folder:
        project, venv, cache = (Path(folder, name) for name in ("desk", "venv", "cache"))
        _write_project(project)
        subprocess.run([PYTHON, "-m", "venv", venv], check=True)
        if subprocess.run([venv / "bin/pip", "install", "-q", DJANGO, *PYTEST]).returncode:
            raise Unmeasurable("Django and pytest could not be installed")
        apply = ["env", f"NYX_ORCH_CACHE_DIR={cache}", *WITH_PLAIN_PYTHON, "apply", "--min-isolation", "os"]
        command([*apply, _write_specs(project, harness, 1), "--allow-install"], project)()
        # Each run has to find the fix again.
        apply = ["sh", "-c", 'rm -rf "$0"; exec "$@" 2>/dev/null', str(cache / "fixes"), *apply]
        for what, write, count, tests, limit in SUITES:
            pytest = [venv / "bin/python", "-m", "pytest", "-p", "no:cacheprovider", *tests]
            some = command([*apply, _write_specs(project, write, count)], project)
            ours, theirs = medians(some, command(pytest, project), rounds=3, warm_up=False)
            yield Ratio(f"{count} Django {what}", "the same checks in pytest", ours, theirs, limit)
            seconds, megabytes = cost([*apply, _write_specs(project, write, 10 * count)], project)
            yield Ratio(f"{10 * count} of them", f"{count} of them", seconds, ours, limit=10)
            yield Ratio("Their peak memory", "500 MB", megabytes, 500, limit=1, unit="MB")


def _write_project(project: Path) -> None:
    """Each queue shows any ticket at the tag `open`, and the next commit fixes them all."""
    (project / "desk").mkdir(parents=True)
    files = {
        ".gitignore": "__pycache__\n.nyx-orch\n",
        "desk/__init__.py": "",
        "desk/settings.py": SETTINGS,
        "desk/urls.py": URLS,
        "manage.py": MANAGE,
        "test_unit.py": UNIT_TESTS,
        "test_server.py": SERVER_TESTS,
    }
    ballast = "".join(BALLAST.replace("NUMBER", str(number)) for number in range(20))
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.invalid"]
    command([*git, "init", "-q"], project)()
    for tag, check in (("open", NO_CHECK), ("fixed", CHECK)):
        files |= {f"desk/queue{n}.py": QUEUE.replace("CHECK", check) + ballast for n in range(QUEUES)}
        for name, text in files.items():
            (project / name).write_text(text)
        for arguments in (["add", "--all"], ["commit", "-m", tag], ["tag", tag]):
            command([*git, *arguments], project)()


def _write_specs(project: Path, write: Callable[[int], Spec], count: int) -> str:
    """Past the number of queues, further specs are for the same ones."""
    (folder := project / f"{write.__name__}-{count}").mkdir()
    for number in range(count):
        spec = {
            "apiVersion": "nyx-orch/v1",
            "name": f"ticket-{number}",
            "workspace": "..",
            "baseline": {"git": "open"},
            "oracle": {"output_contains": "pay dispute"},
            "control_shows": {"output_contains": "printer jam"},
        }
        (folder / f"{number}.json").write_text(json.dumps(spec | write(number % QUEUES)))
    return folder.name
