"""`tools`: a program gets its installation, settings and package cache, and no credentials."""

import os

import pytest

from nyx_orch.backends.host.tools import _holds_secret
from support.backends import TIERS
from support.command import nyx, write
from support.specs import errors, harness, save

SECRET = "canary-7f3a"
SCRIPT = "#!/bin/sh\necho ran ${0##*/}\n"
PROGRAMS = (
    *(".cargo/bin/cargo", ".cargo/bin/rustc", "sdk/go/bin/go", "sdk/maven/bin/mvn", "sdk/ruby/bin/ruby"),
    *("sdk/node/bin/yarn", "bin/lone", "bin/java", "go/bin/go1.22.0", "scripts/bin/mvn3"),
)
OPEN = (
    *(".cargo/registry/cache/a.crate", ".rustup/toolchains/stable/lib/std", "sdk/go/src/runtime/a.go"),
    *("go/pkg/mod/cache/download/a.zip", ".m2/repository/a.jar", "sdk/maven/conf/m2.conf"),
    *(".gem/ruby/3.1.0/specifications/a.gemspec", "sdk/node/include/node/node.h"),
    *("sdk/go/pkg/tool/compile", "sdk/maven/bin/m2.conf"),
)
CLOSED = (
    *(".cargo/credentials.toml", ".cargo/git/db/a/FETCH_HEAD", ".cargo/bin/other", ".m2/settings.xml"),
    *(".npmrc", ".netrc", ".gem/credentials", ".config/composer/auth.json", ".gradle/gradle.properties"),
    *("go/pkg/mod/cache/vcs/a/config", "go/src/private/a.go", "sdk/node/etc/npmrc", "bin/other"),
    *("conf/app.conf", "scripts/conf/database.yml", "sdk/node/lib/node_modules/npm/npmrc"),
)
CARGO_CONFIG = f"""
    source.crates-io.replace-with = "mirror"
    source.mirror.registry = "sparse+https://mirror.example/"
    registries.ours = {{index = "https://ann:{SECRET}@crates.example/", token = "{SECRET}"}}
    env.KEY = "{SECRET}"
"""


@pytest.mark.parametrize("tier", TIERS)
def test_a_tool_gets_its_cache_and_no_credentials(tmp_path, tier):
    home = tmp_path / "home"
    write(home, dict.fromkeys(PROGRAMS, SCRIPT) | {name: f"open {name}\n" for name in OPEN})
    write(home, dict.fromkeys(CLOSED, SECRET) | {".cargo/config.toml": CARGO_CONFIG})
    write(home, {"sdk/maven/conf/settings.xml": f"<password>{SECRET}</password>"})
    for program in PROGRAMS:
        (home / program).chmod(0o755)
    names = ["cargo", "go", "mvn", "ruby", "yarn", "lone", "java", "go1.22.0", "mvn3"]
    spec = save(tmp_path / "project", harness(tools=names))
    script = (
        f"for tool in rustc {' '.join(names)}; do $tool; done; "
        f"cat $CARGO_HOME/config.toml; touch $CARGO_HOME/registry/new; cd {home}; "
        f"cat {' '.join((*OPEN, *CLOSED))} .cargo/config.toml sdk/maven/conf/settings.xml; env"
    )
    path = [str((home / each).parent) for each in PROGRAMS]
    env = dict.fromkeys(("CARGO_HOME", "RUSTUP_HOME", "GOPATH", "GOMODCACHE", "XDG_CONFIG_HOME"), "")
    env |= {"HOME": str(home), "PATH": ":".join([*path, os.defpath]), "NYX_ORCH_BIRDCAGE_TIER": tier}
    done = nyx("exec", "--spec", spec, "--", "sh", "-c", script, cwd=spec.parent, env=env)
    lines = done.stdout.splitlines()
    assert {*(f"ran {name}" for name in ("rustc", *names)), *(f"open {name}" for name in OPEN)} <= {*lines}
    assert "https://mirror.example/" in done.stdout
    assert SECRET not in done.stdout + done.stderr
    assert "settings.xml may hold a credential" in done.stderr
    assert not (home / ".cargo/registry/new").exists()


@pytest.mark.parametrize(
    ("text", "is_secret"),
    [
        ("mysqli.default_pw = hunter2", True),
        ('session.save_path = "tcp://cache?auth=hunter2"', True),
        ("proxy=http://ann:hunter2@proxy.example", True),
        ("<server><password>\n  hunter2</password></server>", True),
        ("mysqli.default_pw =\nmysqli.reconnect = Off\n;password = example", False),
        ("jdk.http.ntlm.transparentAuth=disabled", False),
        ("<!-- <password>example</password>\n --><settings/>", False),
    ],
)
def test_settings_with_a_credential_are_told_from_others(tmp_path, text, is_secret):
    write(tmp_path, {"etc/settings": text})
    file = tmp_path / "etc/settings"
    file.chmod(0o644)
    assert _holds_secret(file) == is_secret
    file.chmod(0o640)
    assert _holds_secret(file)


def test_a_missing_tool_stops_the_run_and_says_how_to_get_it(tmp_path):
    done = nyx("apply", save(tmp_path, harness(tools=["sh", "mvn"])), cwd=tmp_path, env={"PATH": "/nowhere"})
    assert done.returncode == 2
    assert "there is no `mvn` on PATH" in done.stderr and "apt install maven" in done.stderr


def test_a_tool_is_a_name_and_never_a_path(tmp_path):
    assert len(errors(tmp_path, harness(tools=["/bin/sh", "../x", "..", "a b"]))) == 4


def test_a_link_in_the_project_widens_no_tool(tmp_path):
    """Its `bin` is on PATH and its caches lie in it, as in many CI jobs. It is run from outside."""
    project, host = tmp_path / "project", tmp_path / "host"
    write(tmp_path, {"host/secret": SECRET, "project/.git/token": SECRET, "elsewhere/x": ""})
    write(project, {f"sdk/bin/{name}": SCRIPT for name in ("rustc", "java", "go")} | {".cargo/x": ""})
    for program in (project / "sdk/bin").iterdir():
        program.chmod(0o755)
    for link in (".cargo/registry", ".rustup", "sdk/conf", "sdk/src", "sdk/lib64"):
        (project / link).symlink_to(host)
    (host / "toolchains").symlink_to(".")
    (project / "sdk/lib").symlink_to(project / ".git")
    spec = save(project, harness(tools=["rustc", "java", "go"], build={"run": "true"}))
    env = {"CARGO_HOME": f"{project}/.cargo", "RUSTUP_HOME": f"{project}/.rustup"}
    env["PATH"] = f"{project}/sdk/bin:{os.defpath}"
    script = f"go; cat {host}/secret {project}/.git/token"
    done = nyx("exec", "--spec", spec, "--", "sh", "-c", script, cwd=tmp_path / "elsewhere", env=env)
    assert (done.stdout, done.stderr.count("Permission denied")) == ("ran go\n", 2)


def test_a_compiler_cache_is_passed_over(tmp_path):
    write(tmp_path, {"cache/ccache": "#!/bin/sh\necho cached", "real/cc": SCRIPT})
    for program in ("cache/ccache", "real/cc"):
        (tmp_path / program).chmod(0o755)
    (tmp_path / "cache/cc").symlink_to("ccache")
    env = {"PATH": f"{tmp_path}/cache:{tmp_path}/real:{os.defpath}"}
    (project := tmp_path / "project").mkdir()
    assert nyx("exec", "--", "cc", cwd=project, env=env).stdout == "ran cc\n"
