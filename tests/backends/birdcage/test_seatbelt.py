"""The profile and the probe. Seatbelt itself runs only on macOS, where the probe is its test."""

import re

import pytest

from nyx_orch.backends.birdcage import seatbelt
from nyx_orch.backends.contract import Needs, RunOptions
from nyx_orch.backends.errors import BackendUnavailable, ConfigError, SpawnError
from support.backends import run, sh


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts a script in the place of `sandbox-exec`."""

    def install(script):
        program = tmp_path / "sandbox-exec"
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setattr(seatbelt, "SANDBOX_EXEC", str(program))

    return install


@pytest.fixture
def invoke(stand_in, tmp_path):
    stand_in("printf '%s\\0' \"$@\"")

    def profile_and_parameters(options, open_loopback=False):
        backend = seatbelt.SeatbeltBackend(open_loopback)
        try:
            words = run(backend, options).stdout.data.decode().split("\0")
        finally:
            backend.close()
        return words[1], dict(word.split("=", 1) for word in words[3 : words.index("--") : 2])

    return profile_and_parameters


def test_the_profile_denies_by_default_and_writes_only_what_is_granted(invoke, tmp_path):
    odd = tmp_path / '")) (allow default) ;'
    odd.mkdir()
    text, paths = invoke(sh(":", odd, allow_write=(odd,)))
    assert text.startswith("(version 1)\n(deny default)\n")
    assert text.count("(") == text.count(")")
    assert "allow default" not in text and "network" not in text
    assert set(re.findall(r'\(param "(\w+)"\)', text)) == set(paths)
    writable = [paths[name] for name in re.findall(r'file-write\* \(subpath \(param "(\w+)"', text)]
    assert [path.rpartition("/")[2] for path in writable] == ["view", "scratch", odd.name]
    assert not {"/", "/etc", "/private/etc", "/Users"} & set(paths.values())


def test_a_withheld_path_is_denied_after_every_grant(invoke, tmp_path):
    text, paths = invoke(sh(":", tmp_path, allow_read=(tmp_path,), withheld=(tmp_path / ".git",)))
    last = [line for line in text.splitlines() if "(param" in line][-1]
    assert last.startswith("(deny file-read* ") and paths[last.split('"')[1]] == str(tmp_path / ".git")


def test_a_selected_xcode_is_readable(invoke, tmp_path, monkeypatch):
    (tools := tmp_path / "Xcode_16.app/Contents/Developer").mkdir(parents=True)
    (tmp_path / "selected").symlink_to(tools)
    monkeypatch.setattr(seatbelt, "_SELECTED_TOOLS", str(tmp_path / "selected"))
    assert str(tools.parent) in invoke(sh(":", tmp_path))[1].values()


def test_ports_are_named_one_by_one_unless_the_operator_opens_them(invoke, tmp_path):
    options = sh(":", tmp_path, reach_ports=(7001,), listen_ports=(7002,))
    ports = re.compile(r'\((remote|local) tcp "localhost:(.*?)"')
    assert ports.findall(invoke(options)[0]) == [("remote", "7001"), ("remote", "7002"), ("local", "7002")]
    assert ports.findall(invoke(options, open_loopback=True)[0]) == [("remote", "*"), ("local", "*")]


def test_errors_are_those_of_the_linux_tiers(invoke, tmp_path):
    with pytest.raises(ConfigError, match="Chain of one step"):
        invoke(sh(":", tmp_path, allow_loopback=(5432,)))
    with pytest.raises(SpawnError, match="absent"):
        invoke(RunOptions(argv=("./absent",), workspace=tmp_path))


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ('while [ "$1" != -- ]; do shift; done; shift; exec "$@"', "reached a file outside"),
        ("echo 'sandbox_apply: Operation not permitted' >&2; exit 71", "sandbox_apply"),
        ("echo confined", "reached a port"),
    ],
)
def test_seatbelt_is_not_trusted_until_it_has_confined(stand_in, script, reason):
    stand_in(script)
    with pytest.raises(BackendUnavailable, match=reason):
        seatbelt.open_seatbelt(Needs())
