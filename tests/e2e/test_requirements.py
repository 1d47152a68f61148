"""`requirements`, from wheels that the test makes, so that no index is needed."""

import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.command import nyx, write
from support.specs import chain, harness, outcome, run_one, save


def wheel(folder, name, version, code, requires=""):
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{name}.py", code)
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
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
    assert (result["verdict"], result["runs"][0]["versions"]) == ("confirmed", {"nyxdep": "2.0"})
