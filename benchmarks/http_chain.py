"""A chain of 200 `http` steps, beside Tavern and hurl making the same requests.

Each request carries a value from the answer before it, and each answer is checked. They find their
service running. Our time includes starting it in a sandbox.
"""

import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from benchmarks.ratios import Ratio, Unmeasurable, command, medians
from benchmarks.scale import WITH_PLAIN_PYTHON

STEPS = 200
# It needs an older pytest than ours, so it gets a venv of its own.
TAVERN = ("tavern==3.7.1", "pytest<9")
TAVERN_VENV = Path(__file__).resolve().parents[1] / "build" / "tavern"

SERVICE = """
import json, os
from http.server import BaseHTTPRequestHandler, HTTPServer

class Counter(BaseHTTPRequestHandler):
    def do_GET(self):
        body = json.dumps({"next": int(self.path.split("/")[2]) + 1, "path": self.path}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Counter).serve_forever()
"""


def measure() -> Iterator[Ratio]:
    pytest = _tavern()
    with tempfile.TemporaryDirectory() as name, _service(folder := Path(name)) as url:
        for file, document in {
            "chain.yaml": chain(with_control=False),
            "controlled.yaml": chain(with_control=True),
            "test_chain.tavern.yaml": _tavern_test(url),
        }.items():
            (folder / file).write_text(yaml.safe_dump(document, sort_keys=False))
        (folder / "chain.hurl").write_text(_hurl_file(url))
        if not (hurl := shutil.which("hurl")):
            print("skipped hurl: it is not on PATH", file=sys.stderr)
        apply = (*WITH_PLAIN_PYTHON, "apply", "--backend", "birdcage", "--min-isolation", "os")
        one_pass, two_passes, tavern, *by_hurl = medians(
            command([*apply, "chain.yaml"], folder),
            command([*apply, "controlled.yaml"], folder),
            command([pytest, "-q", "test_chain.tavern.yaml"], folder),
            *([command([hurl, "chain.hurl"], folder)] if hurl else []),
            rounds=9,
        )
    if hurl:
        yield Ratio("A chain of 200 `http` steps", "hurl", one_pass, by_hurl[0])
    yield Ratio("A chain of 200 `http` steps", "Tavern 3.7.1", one_pass, tavern, limit=1 / 3)
    yield Ratio(
        "The same with a control pass, 400 requests", "Tavern 3.7.1, 200 requests", two_passes, tavern
    )


def _hurl_file(url: str) -> str:
    return "\n".join(
        f"GET {url}/count/{'{{next}}' if number else 0}\nHTTP 200\n"
        f'[Captures]\nnext: jsonpath "$.next"\n[Asserts]\njsonpath "$.next" == {number + 1}\n'
        for number in range(STEPS)
    )


def chain(with_control: bool) -> dict[str, Any]:
    steps: list[dict[str, Any]] = [
        {
            "id": f"s{number}",
            "http": {
                "service": "counter",
                "path": f"/count/{{{{ steps.s{number - 1}.outputs.next }}}}" if number else "/count/0",
            },
            "check": {"http_status": 200, "json": {"path": "next", "equals": number + 1}},
            "outputs": {"next": {"json": "next"}},
        }
        for number in range(STEPS)
    ]
    steps[-1]["http"]["path"] += "/{{ payload }}"
    steps[-1] |= {"payload": "canary"} | ({"control": "harmless"} if with_control else {})
    return {
        "apiVersion": "nyx-orch/v1",
        "kind": "Chain",
        "name": "counting",
        "expect": "confirmed",
        "environment": {"services": {"counter": {"command": ["python3", "counter.py"]}}},
        "steps": steps,
        "oracle": {"output_contains": "canary"},
    }


def _tavern_test(url: str) -> dict[str, Any]:
    stages: list[dict[str, Any]] = [
        {
            "name": f"s{number}",
            "request": {"url": f"{url}/count/{'{next}' if number else 0}"},
            "response": {
                "status_code": 200,
                "json": {"next": number + 1},
                "save": {"json": {"next": "next"}},
            },
        }
        for number in range(STEPS)
    ]
    stages[-1]["request"]["url"] += "/canary"
    return {"test_name": "counting", "strict": ["json:off"], "stages": stages}


def _tavern() -> Path:
    if not (TAVERN_VENV / "bin" / "tavern-ci").exists():
        try:
            subprocess.run([sys.executable, "-m", "venv", TAVERN_VENV], check=True)
            subprocess.run([TAVERN_VENV / "bin" / "pip", "install", "--quiet", *TAVERN], check=True)
        except subprocess.CalledProcessError as error:
            raise Unmeasurable("Tavern could not be installed") from error
    return TAVERN_VENV / "bin" / "pytest"


@contextmanager
def _service(folder: Path) -> Iterator[str]:
    (folder / "counter.py").write_text(SERVICE)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen(
        [sys.executable, "counter.py"], cwd=folder, env=os.environ | {"PORT": str(port)}
    ) as service:
        try:
            while service.poll() is None and not _accepts(port):
                time.sleep(0.02)
            yield f"http://127.0.0.1:{port}"
        finally:
            service.kill()


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
