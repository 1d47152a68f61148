import os
import subprocess
import sys
from pathlib import Path

import pytest

from nyx_orch.backends.host import runtimes
from nyx_orch.backends.host.runtimes import Installation


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("PYENV_VERSION", raising=False)
    return tmp_path


def program(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def installed_python(prefix):
    program(prefix / "lib/python3.12/os.py")
    return program(prefix / "bin/python3")


def find(monkeypatch, name, *folders):
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    return runtimes.on_operator_path(name)


@pytest.fixture
def pyenv(home):
    root = home / ".pyenv"
    program(root / "shims/python3", f'#!/bin/sh\nexport PYENV_ROOT="{root}"\nexit 1\n')
    for version in ("3.12.2", "3.12.10", "3.9.1"):
        installed_python(root / "versions" / version)
    return root


def test_a_venv_keeps_its_executable_and_needs_its_base(home, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", home / "venv"], check=True)
    found = find(monkeypatch, "python3", home / "venv/bin")
    assert found.executable == home / "venv/bin/python3"
    assert home / "venv" in found.roots
    assert runtimes.is_operator_granted(Path(os.__file__))
    assert not runtimes.is_operator_granted(home)


@pytest.mark.parametrize(
    ("chosen", "version"), [("3.9.1", "3.9.1"), ("3.12", "3.12.10"), ("2.7 3.9", "3.9.1")]
)
def test_a_pyenv_shim_leads_to_the_global_version_whatever_the_folder_says(
    pyenv, monkeypatch, chosen, version
):
    (pyenv / "version").write_text(chosen)
    (pyenv.parent / ".python-version").write_text("3.12.2")
    monkeypatch.chdir(pyenv.parent)
    prefix = pyenv / "versions" / version
    assert find(monkeypatch, "python3", pyenv / "shims") == Installation(prefix / "bin/python3", (prefix,))


def test_pyenvs_system_version_is_the_next_on_the_path(pyenv, monkeypatch):
    monkeypatch.setenv("PYENV_VERSION", "system")
    other = installed_python(pyenv.parent / "other")
    assert find(monkeypatch, "python3", pyenv / "shims", other.parent).executable == other


def test_another_manager_is_asked_from_the_root_folder(home, monkeypatch):
    real = installed_python(home / ".asdf/installs/python/3.12.0")
    program(home / ".asdf/shims/python3", '#!/bin/sh\nexec asdf exec python3 "$@"\n')
    program(home / "bin/asdf", f'#!/bin/sh\n[ "$(pwd)" = / ] && echo {real}\n')
    assert find(monkeypatch, "python3", home / ".asdf/shims", home / "bin").executable == real


def test_a_link_in_local_bin_grants_only_the_installation_it_leads_to(home, monkeypatch):
    real = installed_python(home / ".local/share/uv/python/cpython-3.12")
    (home / ".local/bin").mkdir()
    (home / ".local/bin/python3").symlink_to(real)
    assert find(monkeypatch, "python3", home / ".local/bin").roots == (real.parents[1],)


@pytest.mark.parametrize("mark", ["conda-meta/history", "include/node/node.h"])
def test_conda_and_nvm_are_granted_whole(home, monkeypatch, mark):
    program(home / "prefix" / mark)
    tool = program(home / "prefix/bin/tool")
    assert find(monkeypatch, "tool", tool.parent).roots == (home / "prefix",)


@pytest.mark.parametrize("folder", ["bin", ".local/bin", ".cargo/bin", "project/bin", "."])
def test_a_program_does_not_open_the_folder_above_it(home, monkeypatch, folder):
    tool = program(home / folder / "tool")
    assert find(monkeypatch, "tool", tool.parent).roots == (tool,)


def test_a_relative_entry_of_path_is_passed_over(home, monkeypatch):
    monkeypatch.chdir(program(home / "tool").parent)
    assert find(monkeypatch, "tool", ".", "", home / "absent") is None


@pytest.mark.parametrize("claimed", ["/bin", "/etc/bin", "{home}/bin", "{home}/.local/bin", "\0"])
def test_a_made_up_venv_cannot_claim_a_broad_folder_and_is_never_run(home, claimed):
    python = program(home / "venv/bin/python3", f"#!/bin/sh\ntouch {home}/ran\n")
    (home / "venv/pyvenv.cfg").write_text(f"home = {claimed.format(home=home)}\n")
    (home / ".local/bin").mkdir(parents=True)
    assert all(
        root == home / "venv" or root.name.startswith("python") for root in runtimes.inspect(python).roots
    )
    assert not (home / "ran").exists()


def test_a_program_in_the_project_cannot_choose_roots_outside_it(tmp_path):
    for folder in ("project/bin", "other/bin", "other/lib"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "other/bin/run").touch()
    script = tmp_path / "project/bin/tool"
    script.write_text(f"#!{tmp_path}/other/bin/run\n")
    found = runtimes.inspect(script)
    assert tmp_path / "other/lib" in found.roots
    assert runtimes.without_planted_roots(found, tmp_path / "project").roots == (script,)
    assert runtimes.without_planted_roots(found, tmp_path / "elsewhere") == found
