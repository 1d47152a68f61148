import json
import os
import pty
import subprocess
from contextlib import suppress

import jsonschema
import pytest

from nyx_orch.orchestrator.cli.main import COMMANDS
from nyx_orch.orchestrator.version import VERSION
from support.command import NYX_ORCH, apply, nyx
from support.specs import PLAIN, chain, harness, outcome, run_one, save

OPEN = harness(name="open", payload="HIT")
SHUT = harness(name="shut")
BROKEN = harness(name="broken", code={"setup": "1/0"})


def test_version(tmp_path):
    assert nyx("--version", cwd=tmp_path).stdout == f"nyx-orch {VERSION}\n"


def test_every_command_has_help(tmp_path):
    assert [name for name in COMMANDS if nyx(name, "--help", cwd=tmp_path).returncode] == []


@pytest.mark.parametrize("name", ["spec", "report"])
def test_the_schemas_are_sound(tmp_path, name):
    jsonschema.Draft202012Validator.check_schema(json.loads(nyx("schema", name, cwd=tmp_path).stdout))


@pytest.mark.parametrize(
    ("specs", "code"),
    [
        ([SHUT, OPEN | {"expect": "confirmed"}], 0),
        ([OPEN, BROKEN], 1),
        ([SHUT | {"expect": "confirmed"}], 1),
        ([OPEN | {"expect": "confirmed", "accepted_until": "2020-01-01"}], 1),
        ([SHUT, BROKEN], 3),
    ],
)
def test_exit_codes(tmp_path, specs, code):
    for spec in specs:
        save(tmp_path, spec, f"{spec['name']}.yaml")
    assert apply(".", cwd=tmp_path)[0] == code


def test_nothing_runs_while_any_spec_is_invalid(tmp_path):
    (tmp_path / "out").mkdir()
    save(
        tmp_path,
        harness(f"open('{tmp_path}/out/ran', 'w').write(@PAYLOAD)", sandbox={"allow_write": ["out"]}),
        "a.yaml",
    )
    save(tmp_path, PLAIN.replace("one", "two") + "\x1b: 1", "b.yaml")
    done = nyx("apply", ".", "--allow-write", "out", "--format", "json", cwd=tmp_path)
    assert (done.returncode, done.stdout, os.listdir(tmp_path / "out")) == (2, "", [])
    assert "b.yaml:10:1" in done.stderr and "\x1b" not in done.stderr
    assert (
        nyx("apply", "a.yaml", "--allow-write", "out", cwd=tmp_path).returncode,
        os.listdir(tmp_path / "out"),
    ) == (0, ["ran"])


def test_a_spec_from_standard_input(tmp_path):
    assert apply("-", cwd=tmp_path, stdin=PLAIN)[1][0]["verdict"] == "confirmed"


def test_awkward_paths(tmp_path):
    folder = tmp_path / "a b, c: é \\ 'q'"
    (tmp_path / "tmp, x: y").mkdir()
    save(folder, "WORD = 'HIT'", "lib.py")
    spec = harness("import lib; @PAYLOAD == 'bad' and print(lib.WORD)")
    assert (
        outcome(run_one(folder, spec, env={"TMPDIR": str(tmp_path / "tmp, x: y")}))
        == "confirmed oracle_fired"
    )


@pytest.mark.parametrize(
    "flags",
    [
        ["--var", "x"],
        ["--env", "NOT_SET_HERE"],
        ["--jobs", "0"],
        ["--max-timeout", "soon"],
        ["--tag", "none"],
        ["nope.yaml"],
    ],
    ids=" ".join,
)
def test_wrong_usage_is_exit_2(tmp_path, flags):
    done = nyx("apply", save(tmp_path, SHUT), *flags, cwd=tmp_path)
    assert (done.returncode, flags[0] in done.stderr) == (2, True)


def test_only_passed_variables_reach_the_sandbox_and_they_are_redacted(tmp_path):
    spec = harness("import os; @PAYLOAD == 'bad' and print(os.environ.get('A'), os.environ.get('B'))")
    spec["oracle"] = {"output_contains": "{{ env.A }} None"}
    result = run_one(tmp_path, spec, env={"NYX_ORCH_ENV": "A", "A": "hush-hush-a", "B": "hush-hush-b"})
    assert result["verdict"] == "confirmed"
    assert "hush-hush" not in json.dumps(result)


def test_only_the_operator_can_switch_the_sandbox_off(tmp_path):
    for spec in (
        harness(sandbox={"backend": "process"}),
        chain({"run": "true"}, sandbox={"backend": "process"}),
    ):
        done = nyx("apply", save(tmp_path, spec), cwd=tmp_path)
        assert (done.returncode, "--backend process" in done.stderr) == (2, True)
    assert run_one(tmp_path, spec, "--backend", "auto")["backend"]["name"] == "birdcage"
    assert "isolates nothing" in nyx("apply", "spec.yaml", "--backend", "process", cwd=tmp_path).stderr
    assert (
        nyx("apply", "spec.yaml", "--backend", "process", "--min-isolation", "os", cwd=tmp_path).returncode
        == 2
    )


def test_a_harness_is_refused_the_hosts_loopback(tmp_path):
    done = nyx(
        "apply", save(tmp_path, harness(sandbox={"allow_loopback": [9]})), "--allow-loopback", 9, cwd=tmp_path
    )
    assert (done.returncode, "Chain of one step" in done.stderr) == (2, True)


def on_a_terminal(folder, env):
    ours, theirs = pty.openpty()
    env = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | env
    with subprocess.Popen(
        [NYX_ORCH, "apply", "spec.yaml"], cwd=folder, env=env, stdout=theirs, stderr=theirs
    ):
        os.close(theirs)
        shown = b""
        with suppress(OSError), open(ours, "rb", buffering=0) as screen:
            while chunk := screen.read(4096):
                shown += chunk
    return shown


def test_a_childs_control_characters_never_reach_the_terminal(tmp_path):
    save(tmp_path, harness("print(@PAYLOAD)", payload="HIT \x1b]0;title\x07 \x9b2J [red]"))
    shown = on_a_terminal(tmp_path, {})
    assert b"\x1b[31m" in shown and rb"\x1b]0;title" in shown and b"[red]" in shown
    assert b"\x1b]0" not in shown and b"\x07" not in shown and "\x9b".encode() not in shown
    assert b"\x1b[31m" not in on_a_terminal(tmp_path, {"NO_COLOR": "1"})
    assert "\x1b" not in nyx("apply", "spec.yaml", cwd=tmp_path).stdout
