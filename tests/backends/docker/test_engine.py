import json
import os
import socket
import sys
import threading
import time
import traceback

import pytest

from nyx_orch.backends.docker.engine import EngineCancelled, EngineError, EngineTimeout, find_engine
from nyx_orch.backends.docker.ownership import label_flags
from nyx_orch.backends.errors import BackendUnavailable
from support.images import shell_image


def by_run(engine, arguments, within=30):
    return engine.run("the call", arguments, within).stdout.decode()


def by_whales(engine, arguments, within=30):
    from python_on_whales.utils import run

    with engine.whales("the call", within) as docker:
        return run(docker.docker_cmd + arguments)


both_ways = pytest.mark.parametrize("call", [by_run, by_whales])


@pytest.fixture
def fake_client(tmp_path, monkeypatch):
    """For what the real client cannot be made to do on demand."""

    def install(script):
        (tmp_path / "docker").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "docker").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    return install


@pytest.fixture
def hanging_plugin(fake_client, tmp_path):
    """A client whose own child hangs. Gives a socket that the child holds open while it lives."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(20)
        hang = f"import socket; socket.create_connection({listener.getsockname()}).recv(1)"
        fake_client(f'"{sys.executable}" -I -S -c "{hang}" & wait')
        yield listener


def test_no_client(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BackendUnavailable, match="no `docker` on the PATH"):
        find_engine()


def test_no_engine(engine, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    with pytest.raises(BackendUnavailable, match="does not answer") as raised:
        find_engine().require_server()
    assert "DOCKER_HOST" in raised.value.hint


def test_no_permission(fake_client):
    fake_client("echo 'permission denied while trying to connect to the Docker daemon socket' >&2; exit 1")
    with pytest.raises(BackendUnavailable, match="may not use") as raised:
        find_engine().require_server()
    assert "`docker` group" in raised.value.hint


def test_no_compose_plugin(fake_client):
    fake_client("echo 'docker: unknown command: docker compose' >&2; exit 1")
    with pytest.raises(BackendUnavailable, match="no compose plugin"):
        find_engine().require_compose()


@both_ways
def test_an_error_has_the_cause_and_not_the_arguments(engine, call):
    arguments = ["exec", "--env=TOKEN=hunter2", "nyx-none", "true"]
    with pytest.raises(EngineError, match=r"the call failed: .*No such container: nyx-none") as raised:
        call(engine, arguments)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)) + raised.value.stderr


@both_ways
def test_an_error_that_is_not_utf8(fake_client, call):
    fake_client(r"printf 'bad \377 byte' >&2; exit 1")
    with pytest.raises(EngineError, match="bad \ufffd byte"):
        call(find_engine(), ["ps"])


@both_ways
def test_the_client_gets_only_the_variables_it_needs(fake_client, monkeypatch, call):
    fake_client("env")
    monkeypatch.setenv("COMPOSE_PROFILES", "leak")
    monkeypatch.setenv("DOCKER_CONTEXT", "kept")
    assert "leak" not in call(find_engine(), ["ps"])
    assert "DOCKER_CONTEXT=kept" in call(find_engine(), ["ps"])
    assert "DOCKER_CONTEXT" not in call(find_engine().for_reading(), ["ps"])


@both_ways
def test_a_deadline_ends_the_client_and_its_plugins(hanging_plugin, call):
    with pytest.raises(EngineTimeout, match=r"the call took more than 1\.5 s"):
        call(find_engine(), ["ps"], within=1.5)
    with hanging_plugin.accept()[0] as plugin:
        assert plugin.recv(1) == b""


@both_ways
def test_a_cancel_ends_the_call_but_not_the_teardown(fake_client, call):
    fake_client('[ "$1" = ps ] && exec sleep 100; echo down')
    engine = find_engine(threading.Event())
    threading.Timer(0.3, engine.cancel.set).start()
    began = time.monotonic()
    with pytest.raises(EngineCancelled):
        call(engine, ["ps"], within=90)
    assert time.monotonic() - began < 60
    assert call(engine.uncancellable(), ["rm"]).strip() == "down"


def test_proxy_settings_reach_downloads_and_no_other_container(engine, labels, monkeypatch, tmp_path):
    proxies = {"default": {"httpProxy": "http://user:hunter2@127.0.0.1:1"}}
    (tmp_path / "config.json").write_text(json.dumps({"proxies": proxies}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    show = ["run", "--rm", "--network=none", *label_flags(labels), shell_image(), "env"]
    assert "hunter2" not in by_run(find_engine(), show)
    assert "hunter2" in by_run(find_engine().for_downloads(), show)
