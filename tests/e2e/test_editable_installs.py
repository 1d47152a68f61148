"""An editable install points at the checkout. The view's copy must be the one that is imported."""

import subprocess
import sys

import pytest

from support.command import write
from support.specs import chain, harness, outcome, run_one

FINDER = """
    import importlib.util, sys
    MAPPING = {{"app": "{package}"}}
    class Finder:
        @classmethod
        def find_spec(cls, name, path=None, target=None):
            if name in MAPPING:
                return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
    sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("backend", ["birdcage", "process"])
@pytest.mark.parametrize("style", ["path", "finder"])
def test_the_view_is_imported(tmp_path, style, backend):
    write(tmp_path, {"lib/app/__init__.py": "WORD = 'checkout'"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / ".venv"], check=True)
    (site,) = tmp_path.glob(".venv/lib/*/site-packages")
    finder = {
        "app.pth": "import __editable___app_finder",
        "__editable___app_finder.py": FINDER.format(package=tmp_path / "lib/app"),
    }
    write(site, finder if style == "finder" else {"app.pth": str(tmp_path / "lib")})
    changed = {"lib/app/__init__.py": "WORD = 'HIT'"}

    spec = harness(
        "import app; @PAYLOAD == 'bad' and print(app.WORD)",
        code={"runtime": ".venv/bin/python"},
        files=changed,
    )
    assert outcome(run_one(tmp_path, spec, "--backend", backend)) == "confirmed oracle_fired"
    spec = chain({"run": "python3 -c 'import app; print(app.WORD)'"}, files=changed)
    path = {"PATH": f"{tmp_path}/.venv/bin:/usr/bin:/bin"}
    assert outcome(run_one(tmp_path, spec, "--backend", backend, env=path)) == "confirmed oracle_fired"


def test_a_service_runs_in_the_venv_that_it_names(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / ".venv"], check=True)
    (site,) = tmp_path.glob(".venv/lib/*/site-packages")
    write(site, {"only_here.py": "import runpy; runpy.run_module('http.server', run_name='__main__')"})
    services = {
        "web": {
            "command": ["python", "-m", "only_here", "-b", "127.0.0.1", "$PORT"],
            "runtime": ".venv/bin/python",
        }
    }
    spec = chain(
        {"http": {"service": "web", "path": "/f"}}, environment={"services": services}, files={"f": "HIT"}
    )
    assert outcome(run_one(tmp_path, spec)) == "confirmed oracle_fired"
