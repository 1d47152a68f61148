import os
import sys
from pathlib import Path

import pytest

from nyx_orch.backends.errors import BackendUnavailable
from nyx_orch.backends.vm import ext4
from nyx_orch.backends.vm.guest import KERNEL, MANIFEST, ROOT, Guest, agent_digest, architecture, file_digest
from support.host import lacking

STAND_INS = Path(__file__).with_name("stand_ins")


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """No probe's answer is shared with another test."""
    monkeypatch.setenv("NYX_ORCH_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def mke2fs():
    try:
        return ext4.find_mke2fs()
    except BackendUnavailable as lack:
        lacking(lack.reason)


@pytest.fixture
def paper_guest(tmp_path, monkeypatch, own_cache, mke2fs):
    """A guest for tests in which no kernel boots."""
    folder = tmp_path / "guest"
    folder.mkdir()
    for name in (KERNEL, ROOT):
        (folder / name).write_bytes(bytes(4096))
    guest = Guest(
        folder=folder,
        source="nothing",
        built="2025-01-01T00:00:00+00:00",
        architecture=architecture(),
        kernel="none",
        search_path="/bin",
        agent=agent_digest(),
        files={name: file_digest(folder / name) for name in (KERNEL, ROOT)},
    )
    (folder / MANIFEST).write_text(guest.manifest())
    monkeypatch.setenv("NYX_ORCH_GUEST", str(folder))
    return guest


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "workspace"
    folder.mkdir()
    return folder


@pytest.fixture
def program(tmp_path):
    """Make a program from a line of sh, or from a script in stand_ins/."""

    def make(name, script):
        if script.endswith(".py"):
            script = f'exec "{sys.executable}" "{STAND_INS / script}" "$@"'
        path = tmp_path / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        os.chmod(path, 0o755)
        return path

    return make
