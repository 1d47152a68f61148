"""A real Dask scheduler and workers, on loopback. The workers cannot see the client's files."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from support.command import NYX_ORCH
from support.host import lacking
from support.processes import carrying, eventually

_DASK = Path(sys.executable).with_name("dask")
_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_UNSHARE = ["unshare", "--mount", *(["--map-root-user"] if os.getuid() else [])]


class Cluster:
    """At the path of `home`, where the client keeps all its files, workers find `decoys`."""

    def __init__(self, folder, *tls):
        if not _DASK.exists():
            lacking("Dask is not installed")
        if sys.platform != "linux" or subprocess.run([*_UNSHARE, "true"]).returncode:
            lacking("no mount namespace can be made")
        self.folder, self.home, self.decoys = folder, folder / "client", folder / "decoys"
        (self.home / "tmp").mkdir(parents=True)
        self.decoys.mkdir()
        self.processes = {}
        self._tls = tls

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)

    def start_scheduler(self):
        contact = self.folder / "scheduler.json"
        self._start("scheduler", [_DASK, "scheduler", "--port", "0", "--scheduler-file", contact])
        assert eventually(lambda: contact.exists() and contact.read_text().endswith("}")), self.log(
            "scheduler"
        )
        self.address = json.loads(contact.read_text())["address"]
        return self

    def start_worker(self, name, *flags, env=None):
        hide = ["sh", "-c", 'mount --bind "$1" "$2" && shift 2 && exec "$@"', "-", self.decoys, self.home]
        own = ["--name", name, "--nthreads", "1", "--memory-limit", "0", *flags]
        self._start(name, [*_UNSHARE, *hide, _DASK, "worker", self.address, *own], env)

    def wait_for(self, *names):
        for name in names:
            assert eventually(lambda: "Registered to" in self.log(name)), self.log(name)  # noqa: B023

    def kill(self, name):
        """With its nanny, so that it stays dead."""
        process = self.processes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def log(self, name):
        return (self.folder / name / "log").read_text()

    def leftovers(self, name):
        """The files and processes that runs have left on this worker."""
        tmp = self.folder / name / "tmp"
        ours = set(carrying("cluster.runner")) | set(carrying(f"{tmp}/nyx-orch-run-"))
        return [*tmp.glob("nyx-orch-*"), *(ours & set(carrying(str(tmp))))]

    def start_apply(self, *args, cwd, env=None):
        return subprocess.Popen(
            [NYX_ORCH, "apply", *map(str, args), "--cluster", self.address, "--format", "json"],
            cwd=cwd,
            env=os.environ | {"TMPDIR": str(self.home / "tmp")} | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def apply(self, *args, **options):
        return finish(self.start_apply(*args, **options))

    def _start(self, name, argv, env=None):
        tmp = self.folder / name / "tmp"
        tmp.mkdir(parents=True)
        own = {"TMPDIR": str(tmp), "NYX_ORCH_CACHE_DIR": str(tmp.with_name("cache"))}
        with tmp.with_name("log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                [*argv, *_LOOPBACK, *self._tls],
                cwd=tmp.parent,
                env=os.environ | own | (env or {}),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


def finish(client):
    """Its exit code, its results by name, and its stderr."""
    try:
        stdout, stderr = client.communicate(timeout=240)
    finally:
        client.kill()
    assert "Traceback" not in stderr, stderr
    results = json.loads(stdout)["results"] if stdout else []
    named = {
        result["name"] + "".join(f"-{v}" for v in result["matrix"].values()): result for result in results
    }
    return client.returncode, named, stderr
