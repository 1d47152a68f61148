"""A scratch project with a bug, its fix and the fix's test, for `prove`."""

import json
import sys
from pathlib import Path

from support.command import nyx
from support.history import Repo

OPEN = '''
    def clean(name):
        """Gives the name of a report."""
        name = name.strip()
        return name.lower()
'''
GUARDED = '''
    def clean(name):
        """Gives the name of a report."""
        name = name.strip()
        if ".." in name:
            raise ValueError("that is not a report")
        return name.lower()
'''
OLD_TESTS = """
    import pytest
    from app import clean

    def test_strips():
        assert clean(" a ") == "a"

    def test_lowers():
        assert clean("A") == "a"
"""
NEW_TEST = """
    def test_dots():
        with pytest.raises(ValueError):
            clean("../a")
"""
# Our own environment serves as the project's. Its plugins would only slow each run.
ACTIVATED = {"VIRTUAL_ENV": sys.prefix, "PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin"}
NO_PLUGINS = {"pytest.ini": "[pytest]\naddopts = --disable-plugin-autoload\n", ".gitignore": "__pycache__\n"}


def project(folder, test=NEW_TEST, message="Refuse dots", **more):
    """The fix has the tag `fix`."""
    repo = Repo(folder)
    repo.commit({"app.py": OPEN, "tests/test_app.py": OLD_TESTS} | NO_PLUGINS, tag="old")
    repo.commit({"app.py": GUARDED, "tests/test_app.py": OLD_TESTS + test} | more, message, tag="fix")
    return repo


def run(*args, cwd):
    return nyx(*args, cwd=cwd, env=ACTIVATED)


def prove(*args, cwd):
    """The exit code and the results."""
    done = run("prove", *args, "--format", "json", cwd=cwd)
    assert done.returncode != 2, done.stderr
    return done.returncode, json.loads(done.stdout)["results"]
