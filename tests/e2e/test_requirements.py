"""`requirements`, from wheels that the test makes, so that no index is needed."""

import http.server
import os
import subprocess
import sys
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.command import NYX_ORCH, nyx, write
from support.host import conda_python
from support.specs import chain, harness, outcome, run_one, save


def wheel(folder, name, version, code, requires="", tag="py3-none-any"):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-{tag}.whl", "w") as archive:
        archive.writestr(f"{name}.py", code)
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"
        )
        archive.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        archive.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
        archive.writestr(f"{info}/RECORD", f"{name}.py,,\n")


@pytest.fixture
def env(tmp_path):
    wheels = tmp_path / "wheels"
    wheels.mkdir()
    wheel(wheels, "nyxdemo", "1.0", "import nyxdep\nshow = print", "Requires-Dist: nyxdep\n")
    wheel(wheels, "nyxdemo", "1.10", "show = len")
    wheel(
        wheels,
        "nyxdep",
        "2.0",
        "import runpy\ndef main(): runpy.run_module('http.server', run_name='__main__')",
    )
    return {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(wheels), "NYX_ORCH_CACHE_DIR": str(tmp_path / "cache")}


SPEC = harness(
    "import nyxdemo; nyxdemo.show(@PAYLOAD)",
    code={"requirements": ["nyxdemo=={{ vars.version }}"]},
    vars={"version": "1.10"},
    baseline={"vars": {"version": "1.0"}},
    payload="HIT",
)


def test_they_are_installed_once_and_only_when_permitted(tmp_path, env):
    project = save(tmp_path / "project", SPEC).parent
    write(project, {"pip/__main__.py": "raise SystemExit('the project must not stand in for pip')"})
    refused = nyx("apply", "spec.yaml", cwd=project, env=env)
    assert (refused.returncode, "--allow-install" in refused.stderr) == (2, True)

    with ThreadPoolExecutor(3) as pool:
        runs = list(
            pool.map(lambda _: nyx("apply", "spec.yaml", "--allow-install", cwd=project, env=env), range(3))
        )
    assert [run.returncode for run in runs] == [0, 0, 0]
    assert sum(run.stderr.count("installing nyxdemo==1.0") for run in runs) == 1

    result = run_one(project, SPEC, env=env)
    assert outcome(result) == "fixed oracle_silent"
    assert (result["runs"][-1]["versions"]["nyxdemo"], result["runs"][-1]["versions"]["nyxdep"]) == (
        "1.0",
        "2.0",
    )


def test_no_other_package_can_be_imported(tmp_path, env):
    code = {"setup": "import yaml", "requirements": ["nyxdep==2.0"], "runtime": "python3"}
    path = {"PATH": f"{sys.prefix}/bin:/usr/bin:/bin"}
    assert outcome(
        run_one(tmp_path / "a", harness(code={"setup": "import yaml"}), env=env | path)
    ).startswith("not_")
    result = run_one(tmp_path / "b", harness(code=code), "--allow-install", env=env | path)
    assert outcome(result) == "errored setup_failed"
    assert "yaml" in result["message"]


def test_a_package_that_is_not_there_is_an_error(tmp_path, env):
    result = run_one(
        tmp_path / "a", harness(code={"requirements": ["nyxdemo==9"]}), "--allow-install", env=env
    )
    assert outcome(result) == "errored setup_failed"
    assert "nyxdemo==9" in result["message"]


def test_a_service_can_have_them_too(tmp_path, env):
    serve = ["nyxdep", "--bind=127.0.0.1", "0$PORT"]
    services = {"web": {"command": serve, "requirements": ["nyxdep==2.0"]}}
    spec = chain(
        {"http": {"service": "web", "path": "/f"}}, environment={"services": services}, files={"f": "HIT"}
    )
    result = run_one(tmp_path / "a", spec, "--allow-install", env=env)
    assert (result["verdict"], result["runs"][0]["versions"]["nyxdep"]) == ("confirmed", "2.0")


def install(tmp_path, env, *flags, **code):
    spec = harness(code={"requirements": ["outer==1.0"], "setup": "import outer"} | code, payload="HIT")
    return run_one(tmp_path / "project", spec, "--allow-install", *flags, env=env)


def test_markers_and_wheels_are_chosen_for_the_runtime(tmp_path, env):
    python, wheels = conda_python(), tmp_path / "wheels"
    version = subprocess.check_output([python, "-V"], text=True).split()[1]
    abi = "cp{}{}".format(*version.split("."))
    requires = [f"inner; python_full_version == '{version}'", f"absent; python_full_version != '{version}'"]
    wheel(wheels, "outer", "1.0", "import inner", "".join(f"Requires-Dist: {each}\n" for each in requires))
    wheel(wheels, "inner", "1.0", "", tag=f"{abi}-{abi}-manylinux2014_{os.uname().machine}")
    wheel(wheels, "inner", "2.0", "", tag=f"{abi}-{abi}t-manylinux2014_{os.uname().machine}")
    result = install(tmp_path, env | {"PATH": f"{os.path.dirname(python)}:{os.defpath}"})
    assert (result["verdict"], result["runs"][0]["versions"]["inner"]) == ("confirmed", "1.0")


def test_musl_gets_its_own_wheels(tmp_path, env):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "project/.venv"], check=True)
    (site,) = tmp_path.glob("project/.venv/lib/*/site-packages")
    write(site, {"musl.pth": "import platform; platform.libc_ver = lambda: ('musl', '1'); print('hello')"})
    wheel(tmp_path / "wheels", "outer", "1.0", "", tag=f"py3-none-musllinux_1_2_{os.uname().machine}")
    assert install(tmp_path, env, runtime=".venv/bin/python")["verdict"] == "confirmed"


@pytest.mark.parametrize("loose", ["(>=1.0.*,<1.5)", ">dev,<1.5", ">=1.0<1.5"])
def test_the_loose_metadata_of_an_old_release_is_read(tmp_path, env, loose):
    wheel(tmp_path / "wheels", "outer", "1.0", "", f"Requires-Dist: nyxdemo {loose}\n")
    result = install(tmp_path, env)
    assert result["verdict"] == "confirmed"
    assert "nyxdemo" in result["runs"][0]["versions"]


@pytest.mark.parametrize("name", ["inner.tar.gz", "inner", "inner-1.0-py3-none-any.whl"])
def test_no_package_is_built_on_the_host(tmp_path, env, name):
    """The last is a folder of source code that is named like a wheel."""
    source = tmp_path / name.removesuffix(".tar.gz")
    backend = '[build-system]\nrequires = []\nbuild-backend = "mark"\nbackend-path = ["."]'
    write(source, {"pyproject.toml": backend, "mark.py": f"open('{tmp_path}/built', 'w')"})
    with tarfile.open(tmp_path / "inner.tar.gz", "w:gz") as archive:
        archive.add(source, "inner")
    wheel(tmp_path / "wheels", "outer", "1.0", "", f"Requires-Dist: inner @ file://{tmp_path / name}\n")
    result = install(tmp_path, env)
    assert outcome(result) == "errored setup_failed"
    assert name.endswith(".whl") or "inner is required from a URL" in result["message"]
    assert not (tmp_path / "built").exists()


def test_pip_ends_with_a_killed_run(tmp_path, env):
    asked, hung_up = threading.Event(), threading.Event()

    class Stalls(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.set()
            self.rfile.read()
            hung_up.set()

    project = save(tmp_path / "project", SPEC).parent
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Stalls) as index:
        threading.Thread(target=index.serve_forever, daemon=True).start()
        stalling = {"PIP_FIND_LINKS": f"http://127.0.0.1:{index.server_port}/", "PIP_DEFAULT_TIMEOUT": "200"}
        argv = [NYX_ORCH, "apply", "spec.yaml", "--allow-install"]
        with subprocess.Popen(argv, cwd=project, env=os.environ | env | stalling) as run:
            was_asked = asked.wait(60)
            run.kill()
        assert was_asked and hung_up.wait(60)
        index.shutdown()
    assert outcome(run_one(project, SPEC, "--allow-install", env=env)) == "fixed oracle_silent"
