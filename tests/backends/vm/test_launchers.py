"""Firecracker and libkrun, as far as they can be tested without them, and the probe."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest
import yaml

from nyx_orch.backends.contract import Exited, Needs, RunOptions
from nyx_orch.backends.errors import BackendUnavailable, SpawnError
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.vm import firecracker, libkrun, probe
from nyx_orch.backends.vm.guest import MANIFEST, ROOT
from nyx_orch.backends.vm.launchers.firecracker import Firecracker, config
from nyx_orch.backends.vm.machine import DATA_DISK, Machine
from support.command import ROOT as CHECKOUT
from support.guest import ensure_guest

BOTH = pytest.mark.parametrize(
    ("backend", "variable"), [(firecracker, "NYX_FC_RUNNER"), (libkrun, "NYX_LIBKRUN_RUNNER")]
)


def reason(backend):
    with pytest.raises(BackendUnavailable) as lack:
        backend.open_backend(Needs())
    return lack.value.reason


@BOTH
def test_a_named_program_that_does_not_exist(backend, variable, monkeypatch):
    monkeypatch.setenv(variable, "/no/such/runner")
    assert reason(backend) == f"{variable} names /no/such/runner, which is not a program"


@BOTH
def test_no_guest(backend, variable, monkeypatch, program, tmp_path):
    monkeypatch.setenv(variable, str(program("runner", "exit 1")))
    monkeypatch.setenv("NYX_ORCH_GUEST", str(tmp_path / "none"))
    assert reason(backend) == "no guest is built"


@pytest.mark.parametrize(
    ("change", "why"),
    [({"agent": "0"}, "another version"), ({"architecture": "vax"}, "vax"), ({"files": 1}, "cannot be read")],
)
def test_a_guest_that_does_not_fit(paper_guest, monkeypatch, program, change, why):
    monkeypatch.setenv("NYX_FC_RUNNER", str(program("runner", "exit 1")))
    (paper_guest.folder / MANIFEST).write_text(json.dumps(json.loads(paper_guest.manifest()) | change))
    assert why in reason(firecracker)


@BOTH
def test_a_failed_trial_is_remembered_until_something_changes(
    backend, variable, paper_guest, monkeypatch, program, tmp_path
):
    trials = tmp_path / "trials"
    runner = program("runner", f"printf x >> {trials}; echo no vcpu for you; exit 1")
    monkeypatch.setenv(variable, str(runner))
    assert "no vcpu for you" in reason(backend)
    assert "no vcpu for you" in reason(backend)
    assert trials.read_text() == "x"
    os.utime(runner, (1, 1))
    reason(backend)
    probe.forget_answers()
    reason(backend)
    monkeypatch.setattr(probe, "_FAILURE_LASTS", 0)
    reason(backend)
    assert trials.read_text() == "xxxx"


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_text("spoilt")])
def test_a_spoilt_image_is_an_error_and_no_reason_to_fall_back(
    paper_guest, monkeypatch, program, workspace, spoil
):
    monkeypatch.setenv("NYX_FC_RUNNER", str(program("runner", "echo bad drive; exit 1")))
    spoil(paper_guest.folder / ROOT)
    with closing(firecracker.open_backend(Needs())) as backend, pytest.raises(SpawnError) as error:
        Sandbox(backend).run(RunOptions(argv=("true",), workspace=workspace))
    assert all(part in str(error.value) for part in (ROOT, "vm build", "bad drive"))


def test_backends_that_are_not_installed_import_next_to_nothing():
    script = """if True:
        import sys
        from nyx_orch.backends.contract import Needs
        from nyx_orch.backends.selection import Selector
        Selector(Needs()).probe("firecracker"), Selector(Needs()).probe("libkrun")
        print(*sorted(name.rpartition(".")[2] for name in sys.modules if ".vm." in name))
    """
    absent = {"NYX_FC_RUNNER": "/absent", "NYX_LIBKRUN_RUNNER": "/absent"}
    imported = subprocess.check_output([sys.executable, "-c", script], env=os.environ | absent, text=True)
    assert imported.split() == ["firecracker", "libkrun", "requirements"]


def test_libkrun_2_is_refused_by_name(monkeypatch):
    monkeypatch.delenv("NYX_LIBKRUN_RUNNER", raising=False)
    monkeypatch.setattr(libkrun, "_library", {2: Path("libkrun.so.2")}.get)
    assert "libkrun 2" in reason(libkrun)


def test_the_config_fits_firecrackers_api(paper_guest, tmp_path):
    api = Path(os.environ.get("NYX_FC_API", CHECKOUT.parent / "shared/reference/firecracker-api.yaml"))
    if not api.exists():
        pytest.skip("set NYX_FC_API to the firecracker.yaml of Firecracker's sources")
    definitions = yaml.safe_load(api.read_text())["definitions"]
    for definition in definitions.values():
        # Firecracker refuses unknown keys, though its schema does not say so.
        definition.setdefault("additionalProperties", False)
    schema = {"$ref": "#/definitions/FullVmConfiguration", "definitions": definitions}
    made = config(Machine(paper_guest, tmp_path, 256), paper_guest.folder)
    jsonschema.Draft4Validator(schema).validate(made)


def test_firecracker_gets_no_network_and_cannot_write_the_root(paper_guest, tmp_path):
    made = config(Machine(paper_guest, tmp_path, 256), Path())
    assert set(made) == {"boot-source", "drives", "machine-config", "vsock"}
    drives = [(drive["path_on_host"], drive["is_read_only"]) for drive in made["drives"]]
    assert drives == [(ROOT, True), (DATA_DISK, False)]


def test_firecrackers_launcher_boots_the_guest(program, monkeypatch, own_cache, workspace):
    """As root this goes through the jail's layout too."""
    ensure_guest()
    program("jailer", "jailer.py")
    monkeypatch.setenv("NYX_FC_RUNNER", str(program("firecracker", "firecracker.py")))
    monkeypatch.setenv("NYX_ORCH_BOOT_TIMEOUT", "240")
    (workspace / "note").write_text("from the host")
    with closing(firecracker.open_backend(Needs())) as backend:
        assert ("inside its jailer" in backend.isolation) == (os.geteuid() == 0)
        sandbox = Sandbox(backend)
        sandbox.run(RunOptions(argv=("cat", "note"), workspace=workspace))
        outcome = sandbox.wait()
    assert (outcome.backend, outcome.status, outcome.stdout.data) == (
        "firecracker",
        Exited(0),
        b"from the host",
    )


def test_without_a_jail_the_config_names_files_that_are_there(paper_guest, tmp_path):
    (tmp_path / DATA_DISK).touch()
    launch = Firecracker(Path("firecracker"), None).prepare(Machine(paper_guest, tmp_path, 256))
    made = json.loads((tmp_path / launch.argv[launch.argv.index("--config-file") + 1]).read_text())
    named = [made["boot-source"]["kernel_image_path"], *(drive["path_on_host"] for drive in made["drives"])]
    assert all((tmp_path / path).is_file() for path in named)
    assert launch.channel == tmp_path / f"{made['vsock']['uds_path']}_1024"
