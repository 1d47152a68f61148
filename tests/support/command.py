"""Drive the installed `nyx-orch` command, as a user would."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

NYX_ORCH = str(Path(sys.executable).with_name("nyx-orch"))
ROOT = Path(__file__).resolve().parents[2]
# A traceback of the code under test is evidence, and names none of our files.
_OUR_CRASH = re.compile(
    r"nyx-orch itself failed|nyx-orch-crash-"
    r'|File ".*/(orchestrator|backends|env_builder)/(?!.*drivers/).*", line'
)


def nyx(*args, cwd, env=None, stdin=None, timeout=300):
    done = subprocess.run(
        [NYX_ORCH, *map(str, args)],
        cwd=cwd,
        env=os.environ | (env or {}),
        input=stdin or "",
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert not _OUR_CRASH.search(done.stdout + done.stderr), done.stdout + done.stderr
    return done


def apply(*args, cwd, **options):
    """The exit code and the results of `apply --format json`."""
    done = nyx("apply", *args, "--format", "json", cwd=cwd, **options)
    assert done.returncode != 2, done.stderr
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)["results"]


def write(folder, files):
    for name, text in files.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
