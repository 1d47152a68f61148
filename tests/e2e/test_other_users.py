"""A run's service is vulnerable on purpose, so only the operator's user may talk to it."""

import os
import subprocess

import pytest

from support.backends import TIERS, opened
from support.command import NYX_ORCH
from support.processes import eventually
from support.specs import chain, save

NOBODY = 65534
ASK = """
import socket, sys
with socket.create_connection((sys.argv[1], int(sys.argv[2])), 30) as connection:
    try:
        connection.sendall(b"GET /note HTTP/1.0\\r\\n\\r\\n")
        print(connection.makefile().read())
    except ConnectionError:
        pass
"""


def ask(port, user, host="127.0.0.1"):
    argv = ["/usr/bin/python3", "-c", ASK, host, port]
    return subprocess.run(argv, user=user, cwd="/", capture_output=True, text=True, check=True).stdout


@pytest.fixture(params=TIERS)
def ports(request, tmp_path):
    """Those of the service and the callback of a run that waits."""
    if os.geteuid() != 0:
        pytest.skip("only root can act as another user")
    with opened(request.param):
        pass
    (out := tmp_path / "out").mkdir()
    (tmp_path / "note").write_text("private")
    told = "{{ services.web.port }} {{ callback_url }}"
    spec = chain(
        {"run": f'echo "$TOLD" > {out}/new; mv {out}/new {out}/ports; sleep 99', "env": {"TOLD": told}},
        environment={"services": {"web": {"command": ["python3", "-m", "http.server", "$PORT"]}}},
        sandbox={"allow_write": [str(out)], "timeout": 120},
    )
    argv = [NYX_ORCH, "apply", save(tmp_path, spec), "--allow-write", out, "--backend", "birdcage"]
    with subprocess.Popen(
        argv, cwd=tmp_path, env=os.environ | {"NYX_ORCH_BIRDCAGE_TIER": request.param}
    ) as run:
        try:
            assert eventually((out / "ports").exists)
            yield [word.rpartition(":")[2] for word in (out / "ports").read_text().split()]
        finally:
            run.terminate()


def test_only_the_operator_reaches_a_service_or_the_callback(ports):
    for port in ports:
        assert ask(port, NOBODY).strip() == ask(port, NOBODY, "::ffff:127.0.0.1").strip() == ""
        assert "200 OK" in ask(port, os.geteuid())
        assert "200 OK" in ask(port, os.geteuid(), "::ffff:127.0.0.1")
