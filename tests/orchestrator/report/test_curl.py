"""The `curl` command of a report, run by a real shell against a listener of our own."""

import os
import shutil
import socket
import subprocess

import pytest

from nyx_orch.orchestrator.report.curl import curl_command
from nyx_orch.orchestrator.report.document import Content, Header, Request
from support.host import lacking

HOSTILE = "'\"; touch pwned; $(touch pwned) `touch pwned` \\n %s !! {a,b} [1-2] é \x1b\u202e"


@pytest.mark.parametrize(
    ("method", "target", "value", "body"),
    [
        ("GET", "/a/../b?c=[1-2]&d={e,f}'$(touch${IFS}pwned)", "plain", b""),
        ("POST", "/#x", "", b"@/no/such/file 'quoted' $HOME"),
        ("PUT", "/é", HOSTILE, f"-{HOSTILE}\r\n\0\n".encode() + b"\xff"),
        ("GET", "*", "x", b"a body"),
        ("HEAD", "/", "x", b""),
    ],
)
def test_it_sends_the_same_request(tmp_path, method, target, value, body):
    if not shutil.which("curl"):
        lacking("curl is not installed")
    headers = (Header("Host", "127.0.0.1:1"), Header("X-Note", value))
    command = curl_command(
        Request(service="my-web", method=method, target=target, headers=headers, body=Content.of(body))
    )
    assert command.replace("\n", "").isprintable()
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        env = {"PATH": os.environ["PATH"], "NYX_SERVICE_MY_WEB_URL": url}
        with subprocess.Popen(["sh", "-c", command], cwd=tmp_path, env=env), server.accept()[0] as client:
            client.settimeout(30)
            with client.makefile("rb") as sent:
                first, *lines = iter(lambda: sent.readline().rstrip(), b"")
                assert sent.read(len(body)) == body
            client.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
    assert first == f"{method} {target} HTTP/1.1".encode()
    assert f"X-Note: {value}".strip().encode() in lines
    assert not any(line.lower().startswith(b"content-type") for line in lines)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(("body", "is_kept"), [("a=[redacted]", False), ("a=1", True)])
def test_a_wrong_length_stays_unless_redaction_made_it_so(body, is_kept):
    headers = (Header("Content-Length", "40"),)
    request = Request(service="a", method="POST", target="/", headers=headers, body=Content(body))
    assert ("Content-Length" in curl_command(request)) == is_kept


def test_a_request_that_was_not_kept_whole_has_none():
    assert not curl_command(
        Request(service="a", method="POST", target="/", body=Content("a", truncated=True))
    )
