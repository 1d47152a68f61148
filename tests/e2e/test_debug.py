"""`--debug`, and what happens when nyx-orch itself fails."""

import json
import os
import subprocess
import sys

import pytest

from nyx_orch.orchestrator.cli.main import COMMANDS, main
from support.command import nyx, write

SECRET = "debug-s3cr3t"
SPEC = """
    {apiVersion: nyx-orch/v1, kind: Harness, name: NAME, harness: {lang: sh, invoke: "echo @PAYLOAD"},
     payload: bad, control: good, oracle: {output_contains: bad}, expect: confirmed}
"""
# No input is known to crash the command, so a fault is put in.
BROKEN = """
import os
from nyx_orch.orchestrator.cli.main import main
from nyx_orch.orchestrator.execute.plan.planner import Planner

def fault(label):
    if label == "a":
        raise KeyError(os.environ["TOKEN"])

{}
main()
"""


def apply_with(fault, folder):
    write(folder, {f"specs/{name}.yaml": SPEC.replace("NAME", name) for name in "ab"})
    done = subprocess.run(
        [sys.executable, "-c", BROKEN.format(fault), "apply", "specs", "--env=TOKEN", "--format=json"],
        cwd=folder,
        env=os.environ | {"TOKEN": SECRET, "TMPDIR": str(folder)},
        capture_output=True,
        text=True,
    )
    [saved] = folder.glob("nyx-orch-crash-*")
    assert str(saved) in done.stderr
    assert saved.stat().st_mode & 0o777 == 0o600
    assert "in fault\n" in saved.read_text()
    assert "KeyError: '[redacted]'" in saved.read_text()
    assert SECRET not in done.stdout + done.stderr
    assert "Traceback" not in done.stderr
    return done


def test_a_crash_has_an_exit_code_of_its_own(tmp_path):
    assert apply_with("Planner.plan = lambda *_: fault('a')", tmp_path).returncode == 70


def test_a_crash_in_one_spec_costs_no_other_its_result(tmp_path):
    fault = """
from nyx_orch.orchestrator.execute.proof.trials import Trials
here = Trials.here
Trials.here = lambda job, *rest: fault(job.case.subject.label) or here(job, *rest)
"""
    done = apply_with(fault, tmp_path)
    assert done.returncode == 3
    assert [each["verdict"] for each in json.loads(done.stdout)["results"]] == ["errored", "confirmed"]


@pytest.mark.parametrize("words", [("--debug", "apply"), ("apply", "--debug")])
def test_debug_tells_of_backends_and_passes_and_is_masked(tmp_path, words):
    write(tmp_path, {"a.yaml": SPEC.replace("NAME", f"a-{SECRET}")})
    done = nyx(*words, ".", f"--env=TOKEN={SECRET}", "--format=json", cwd=tmp_path)
    assert json.loads(done.stdout)["summary"]["exit_code"] == 0
    assert "a-[redacted] gets birdcage" in done.stderr
    assert "a-[redacted], current code: trigger 0 took" in done.stderr
    assert SECRET not in done.stderr


def test_every_command_takes_debug():
    commands = [main.get_command(None, name) for name in COMMANDS]
    commands += [each for group in commands for each in getattr(group, "commands", {}).values()]
    assert [each.name for each in commands if "debug" not in [option.name for option in each.params]] == []
