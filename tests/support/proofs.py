"""Specs for the `app.read` of history.py, as data, and what their results have proved."""

from support.history import FIXED, VULNERABLE, Repo
from support.specs import harness

GUARD = 'if ".." in name:'
EDIT = {"file": "app.py", "replace": GUARD, "with": "if False:"}
PATCH = """\
--- a/app.py
+++ b/app.py
@@ -1,4 +1,2 @@
 def read(name):
-    if ".." in name:
-        raise ValueError("not a report")
     return open("reports/" + name).read()
"""
FILES = {"reports/march.txt": "March", "private.txt": {"template": "{{ canary }}"}}
ORACLE = {"output_contains": "{{ canary }}"}


def traversal(workspace=None, baseline=None, invoke="import app; print(app.read(@PAYLOAD))", **keys):
    usual = {
        "workspace": workspace,
        "baseline": baseline,
        "expect": None,
        "files": FILES,
        "payload": "../private.txt",
        "control": "march.txt",
        "oracle": ORACLE,
        "rejected_when": {"raised": "ValueError"},
    }
    return harness(invoke, **usual | keys)


def fixed_repo(path, old=None, fix=None):
    """With the tags `v1`, which has the bug, and `fix`."""
    repo = Repo(path)
    repo.commit({"app.py": VULNERABLE} | (old or {}), tag="v1")
    repo.fix = repo.commit({"app.py": FIXED} if fix is None else fix, "Check the path", tag="fix")
    return repo


def proved(result):
    """Such as "fixed undo witness", or "inconclusive unproven" where the verdict has a reason to give."""
    is_silent = result["verdict"] in ("fixed", "not_confirmed", "confirmed")
    return " ".join([result["verdict"], *(result["proofs"] if is_silent else [result["reason"]])])


def check_row(table, results, name):
    """A row wants an outcome, or that and parts of the message."""
    wanted, result = table[name][0], results[name]
    outcome, *parts = (wanted,) if isinstance(wanted, str) else wanted
    assert proved(result) == outcome, result["message"]
    for part in parts:
        assert part in result["message"]
