"""A scratch git repository with a bug to fix, and a spec for it."""

import os
import subprocess
from pathlib import Path

from support.command import write

VULNERABLE = """
    def read(name):
        return open("reports/" + name).read()
"""
FIXED = """
    def read(name):
        if ".." in name:
            raise ValueError("not a report")
        return open("reports/" + name).read()
"""
BROKEN = "def read(:\n"

_HARNESS = """\
apiVersion: nyx-orch/v1
kind: Harness
name: {name}
files: {{reports/march.txt: March, private.txt: {{template: "{{{{ canary }}}}"}}}}
harness: {{lang: python, setup: import app, invoke: print(app.read(@PAYLOAD))}}
payload: ../private.txt
control: march.txt
oracle: {{output_contains: "{{{{ canary }}}}"}}
rejected_when: {{raised: ValueError}}
"""
_OWN_SETTINGS = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.invalid" for role in ("AUTHOR", "COMMITTER")},
}


def harness(*lines, name="traversal"):
    """A spec for `app.read`. Its ninth line is the last, so what is added starts on the tenth."""
    lines = (
        lines
        if any(line.startswith(("baseline", "expect")) for line in lines)
        else (*lines, "expect: not_confirmed")
    )
    return _HARNESS.format(name=name) + "".join(f"{line}\n" for line in lines)


def git_environment():
    return {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | _OWN_SETTINGS


class Repo:
    def __init__(self, path):
        self.path = Path(path).resolve()
        self.path.mkdir(parents=True, exist_ok=True)
        if not (self.path / ".git").exists():
            self.git("init", "--initial-branch=main")

    def git(self, *arguments, given=b""):
        argv = ["git", "-c", "protocol.file.allow=always", *map(str, arguments)]
        done = subprocess.run(argv, cwd=self.path, env=git_environment(), input=given, capture_output=True)
        assert done.returncode == 0, done.stderr
        return os.fsdecode(done.stdout).strip()

    def write(self, files):
        write(self.path, files)

    def commit(self, files=None, message="Change", tag=None):
        self.write(files or {})
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", message)
        if tag:
            self.git("tag", "-am", tag, tag)
        return self.git("rev-parse", "HEAD")

    def merge(self, branch):
        self.git("merge", "--no-ff", "--no-edit", branch)
        return self.git("rev-parse", "HEAD")

    def clone(self, path, *flags):
        self.git("clone", *flags, self.path.as_uri(), path)
        return Repo(path)

    def state(self):
        """Every file of the checkout and of .git, with its content and its time."""
        files = (path for path in self.path.rglob("*") if path.is_file() and ".nyx-orch" not in path.parts)
        return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}
