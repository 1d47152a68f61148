"""An engine that cannot keep a promise is refused. The real one stands in, behind a client that alters it."""

import shutil
import threading

import pytest

from nyx_orch.env_builder.compose.images.provider import Images
from nyx_orch.env_builder.compose.plan import seal
from nyx_orch.env_builder.compose.run.stack import Stack
from nyx_orch.env_builder.contract import EnvironmentFailed, EnvironmentRefused
from support.command import write
from support.images import shell_image

DROPS_THE_OPTION = 'for a; do shift; case $a in --opt=*inhibit_ipv4*) ;; *) set -- "$@" "$a";; esac; done'


@pytest.fixture
def planned(plan, repo, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "nyx_orch.env_builder.compose.engine.sealed_networks.cache_folder", lambda _: tmp_path
    )
    return lambda more="": plan(repo(f"services: {{web: {{image: '{shell_image()}', {more}}}}}"))


@pytest.fixture
def client(tmp_path, monkeypatch):
    """Puts a `docker` on the PATH that runs a line of shell first, and then the real one."""
    real = shutil.which("docker")

    def alter(line):
        write(tmp_path, {"bin/docker": f'#!/bin/sh\nreal={real}\n{line}\nexec $real "$@"\n'})
        (tmp_path / "bin/docker").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=":")

    return alter


def images():
    return Images(print, threading.Event())


def test_an_engine_that_drops_the_seal_is_refused(planned, client):
    client(DROPS_THE_OPTION)
    with pytest.raises(EnvironmentRefused, match=r"cannot seal a network: it drops .*inhibit_ipv4"):
        images().check(planned())


@pytest.mark.parametrize("option", list(seal._BRIDGE_OPTIONS))
def test_so_is_one_whose_host_gets_an_address_all_the_same(planned, monkeypatch, option):
    monkeypatch.delitem(seal._BRIDGE_OPTIONS, option)
    with pytest.raises(EnvironmentRefused, match="its host has an address on it"):
        images().check(planned())


def test_each_stack_checks_its_networks_before_it_has_a_container(planned, client, tmp_path):
    images().check(planned())
    client(f'case "$*" in *" up "*) touch {tmp_path}/started;; esac; {DROPS_THE_OPTION}')
    stack = Stack(planned(), images(), threading.Event())
    try:
        with pytest.raises(EnvironmentFailed, match="cannot seal a network"):
            stack.up((), {}, {})
    finally:
        stack.down()
    assert not (tmp_path / "started").exists()


@pytest.mark.parametrize(
    ("field", "key", "said"), [("PidsLimit", "", "processes"), ("MemoryLimit", "mem_limit: 64m", "memory")]
)
def test_an_engine_that_would_drop_a_limit_is_refused(planned, client, field, key, said):
    client(f"""[ "$1" = info ] && {{ $real "$@" | sed 's/"{field}":true/"{field}":false/'; exit; }}""")
    with pytest.raises(EnvironmentRefused, match=f"cannot limit a container's {said}"):
        images().check(planned(key))
