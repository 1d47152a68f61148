"""`.git` and ignored `.env*` files reach no sandbox unless the operator names them."""

import json
import subprocess

import pytest

from support.backends import TIERS, opened
from support.command import nyx, write
from support.images import python_image
from support.specs import harness, run_one, save

PRIVATE = (".git/config", ".env", "app/.env.local")


@pytest.fixture
def project(tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    write(tmp_path, {".gitignore": ".env\n.env.local\n", ".env.example": "shown\n", "app/main": "shown\n"})
    for name in PRIVATE:
        with (tmp_path / name).open("a") as file:
            file.write("# hush\n")
    (tmp_path / "app/link").symlink_to("../.env")
    (tmp_path / "store").symlink_to(".git")
    return tmp_path


@pytest.fixture(params=[*TIERS, "docker"])
def flags(request, monkeypatch):
    if request.param == "docker":
        return "--image", python_image()
    with opened(request.param):
        monkeypatch.setenv("NYX_ORCH_BIRDCAGE_TIER", request.param)
    return ()


def test_private_files_are_in_no_view_and_under_no_granted_folder(project, flags):
    save(project, harness(sandbox={"allow_read": ["."]}))
    names = " ".join((*PRIVATE, "app/link", "store/config", ".env.example", "app/main"))
    script = f"cat {names}; cd {project}; cat {names}"

    def read(*more):
        return nyx("exec", "--spec", "spec.yaml", *flags, *more, "--", "sh", "-c", script, cwd=project).stdout

    assert read().split() == ["shown"] * 4
    # By its own name and by the link, in the view and in the folder.
    assert read("--allow-path", ".env").count("hush") == 4


def test_a_folder_that_holds_one_is_not_granted_for_writing(project):
    save(project, harness(sandbox={"allow_write": ["app"]}))
    done = nyx("apply", "spec.yaml", "--allow-write", "app", cwd=project)
    assert (done.returncode, f"pass --allow-path {project}/app" in done.stderr) == (2, True)
    assert run_one(
        project, harness(sandbox={"allow_write": ["app"]}), "--allow-write=app", "--allow-path=app"
    )


def test_a_failure_names_the_flag(project):
    result = run_one(project, harness(code={"setup": "open('.env')"}))
    assert f"--allow-path {project}/.env" in json.dumps(result)
