"""`python make_history.py FOLDER` makes a small git repository with a bug, its fix and the fix's test."""

import os
import subprocess
import sys
from pathlib import Path

CODE = """\
def report_path(name):
{guard}    return f"reports/{{name}}"
"""
GUARD = """\
    if ".." in name.split("/"):
        raise ValueError(f"not a report: {name}")
"""
TESTS = """\
import pytest

from reports import report_path


def test_plain_name():
    assert report_path("march.txt") == "reports/march.txt"
"""
REGRESSION_TEST = """

def test_traversal():
    with pytest.raises(ValueError):
        report_path("../private.txt")
"""


def git(folder, *arguments):
    """With none of the user's own settings, which may ask for a signature or run hooks."""
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    author = ("-c", "user.name=Demo", "-c", "user.email=demo@example.invalid")
    subprocess.run(["git", *author, *arguments], cwd=folder, env=env, check=True, capture_output=True)


def commit(folder, message, code, tests):
    (folder / "reports.py").write_text(code)
    (folder / "test_reports.py").write_text(tests)
    git(folder, "add", ".")
    git(folder, "commit", "-m", message)


if __name__ == "__main__":
    project = Path(sys.argv[1])
    project.mkdir(parents=True)
    git(project, "init")
    commit(project, "Serve reports", CODE.format(guard=""), TESTS)
    commit(project, "Refuse a path that leaves reports/", CODE.format(guard=GUARD), TESTS + REGRESSION_TEST)
