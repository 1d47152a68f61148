"""However a run ends: no false pass, no finished result lost, nothing left running."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.command import NYX_ORCH, nyx
from support.host import lacking
from support.processes import carrying, eventually
from support.specs import chain, harness, save

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are found through /proc")

# Says that it runs, leaves a daemon behind, and stays.
STAY = 'setsid sleep 999 & touch "$MARK/running"; sleep 999'
SERVE = "exec python3 -m http.server -b 127.0.0.1 $PORT"
NO_ANSWER = """
import os, socket, time
listener = socket.create_server(("127.0.0.1", int(os.environ["PORT"])))
print("up")
asked = listener.accept()
open(os.environ["MARK"] + "/running", "w")
time.sleep(999)
"""
STAGES = {
    "harness": harness(f": @PAYLOAD; {STAY}", "sh"),
    "service-start": chain({"run": "true"}, environment={"services": {"a": {"command": STAY}}}),
    "step": chain({"run": STAY}, environment={"services": {"a": {"command": SERVE}}}),
    "settle": chain(
        {"run": 'touch "$MARK/running"', "env": {"URL": "{{ callback_url }}"}},
        oracle={"callback": True},
        settle=999,
    ),
    "request": chain(
        {"http": {"service": "a"}},
        environment={"services": {"a": {"ready": {"log": "up"}, "command": ["python3", "-c", NO_ANSWER]}}},
    ),
}


class Running:
    """A quick spec and then one that stays, in a folder with its own TMPDIR."""

    def __init__(self, folder, spec, *flags):
        self.project, self.temporary, self.mark = folder / "project", folder / "tmp", folder / "mark"
        self.temporary.mkdir()
        self.mark.mkdir()
        save(self.project, harness(name="quick"), "a.yaml")
        sandbox = {"timeout": 999, "allow_write": [str(self.mark)], "env": {"MARK": str(self.mark)}}
        save(self.project, spec | {"sandbox": sandbox}, "b.yaml")
        self.folder = folder
        self.env = {"TMPDIR": str(self.temporary)}
        self.process = subprocess.Popen(
            [NYX_ORCH, "apply", ".", "-j1", "--allow-write", self.mark, "--json", "report.json", *flags],
            cwd=self.project,
            env=os.environ | self.env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )

    def until_it_stays(self):
        assert eventually((self.mark / "running").exists), self.process.poll()
        return self

    def finish(self):
        assert b"Traceback" not in self.process.communicate(timeout=60)[1]
        assert eventually(lambda: not carrying(f"{self.folder}/"), within=10)
        assert str(self.folder) not in Path("/proc/mounts").read_text()
        return self.process.returncode

    def oks(self):
        return [result["ok"] for result in json.loads((self.project / "report.json").read_text())["results"]]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
@pytest.mark.parametrize("stage", STAGES)
def test_a_signal_ends_it_cleanly(tmp_path, stage, number):
    run = Running(tmp_path, STAGES[stage]).until_it_stays()
    # To the whole group, as a terminal does, and twice, as people do.
    os.killpg(run.process.pid, number)
    os.killpg(run.process.pid, number)
    assert run.finish() == 128 + number
    assert run.oks() == [True, False]
    assert os.listdir(run.temporary) == []


@pytest.mark.parametrize("stage", STAGES)
def test_after_sigkill_nothing_runs_and_the_record_keeps_what_finished(tmp_path, stage):
    run = Running(tmp_path, STAGES[stage]).until_it_stays()
    run.process.kill()
    run.finish()
    merged = nyx("report", ".nyx-orch", "--json", "report.json", cwd=run.project)
    assert (merged.returncode, run.oks()) == (3, [True, False])
    assert (
        nyx("clean", cwd=run.project, env=run.env | {"DOCKER_HOST": f"unix://{tmp_path}/none"}).returncode
        == 0
    )
    assert os.listdir(run.temporary) == []


@pytest.mark.parametrize("delay", [0.1, 0.2, 0.3, 0.4, 0.6])
def test_sigterm_while_it_starts(tmp_path, delay):
    run = Running(tmp_path, STAGES["step"])
    time.sleep(delay)
    run.process.terminate()
    assert run.finish() in (128 + signal.SIGTERM, -signal.SIGTERM)
    assert os.listdir(run.temporary) == []


def test_the_fork_server_dies(tmp_path):
    run = Running(tmp_path, STAGES["harness"]).until_it_stays()
    for children in Path(f"/proc/{run.process.pid}/task").glob("*/children"):
        for pid in children.read_text().split():
            os.kill(int(pid), signal.SIGKILL)
    # A second pass gets a new server, and stays in its turn.
    (run.mark / "running").unlink()
    run.until_it_stays().process.terminate()
    run.finish()
    assert run.oks() == [True, False]


@pytest.mark.parametrize("home", ["/proc/no-such-home", None])
def test_it_needs_no_home(tmp_path, home):
    env = {name: value for name, value in os.environ.items() if name != "HOME" and not name.startswith("XDG")}
    argv = [NYX_ORCH, "apply", save(tmp_path, harness())]
    assert (
        subprocess.run(
            argv, cwd=tmp_path, env=env | ({"HOME": home} if home else {}), capture_output=True
        ).returncode
        == 0
    )


@pytest.mark.parametrize("redirect", [">&-", "2>&-", ">&- 2>&- <&-", "| true", ">/dev/full"])
def test_a_closed_output_loses_no_result(tmp_path, redirect):
    save(tmp_path, harness(payload="HIT"))
    script = f"set -o pipefail; {NYX_ORCH} apply spec.yaml --json report.json {redirect}"
    done = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert json.loads((tmp_path / "report.json").read_text())["results"][0]["verdict"] == "confirmed"


@pytest.mark.parametrize("kibibytes", [4, 64, 400])
def test_a_full_disk_is_never_a_pass(tmp_path, kibibytes):
    own_mounts = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*own_mounts, "true"], capture_output=True).returncode:
        lacking("a small disk cannot be mounted without user namespaces")
    fills = "[ @PAYLOAD = good ] || { head -c 900000 /dev/zero > big; echo HIT; }"
    save(tmp_path / "project", harness(fills, "sh", rejected_when={"exit_code": 1}))
    (tmp_path / "small").mkdir()
    script = f"mount -t tmpfs -o size={kibibytes}k none ../small"
    script += f" && TMPDIR=$PWD/../small {NYX_ORCH} apply . --out ../small/out"
    done = subprocess.run(
        [*own_mounts, "sh", "-c", script], cwd=tmp_path / "project", capture_output=True, text=True
    )
    assert done.returncode in (1, 2, 3)
    assert "Traceback" not in done.stderr and "mount" not in done.stderr


def test_two_runs_in_one_folder(tmp_path):
    save(
        tmp_path,
        chain(
            {"http": {"service": "a", "path": "/f"}},
            files={"f": "HIT"},
            environment={"services": {"a": {"command": SERVE}}},
        ),
    )
    runs = [
        subprocess.Popen([NYX_ORCH, "apply", "."], cwd=tmp_path, stdout=subprocess.DEVNULL) for _ in range(2)
    ]
    assert [run.wait() for run in runs] == [1, 1]
    assert nyx("diff", cwd=tmp_path).returncode == 0
