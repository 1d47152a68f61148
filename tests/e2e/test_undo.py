"""`baseline.undo`: today's code with its fix taken out, by a commit, a patch or an edit."""

import re
import subprocess
import textwrap

import pytest

from support.command import nyx, write
from support.history import FIXED, VULNERABLE, Repo
from support.proofs import EDIT, GUARD, PATCH, check_row, fixed_repo, traversal
from support.specs import errors, run_table, save

FIX = {"commit": "fix"}
OPEN, SHUT = (textwrap.dedent(text).lstrip() for text in (VULNERABLE, FIXED))
FORWARD = "from store import read\n"
FAILED, BLIND = "inconclusive undo_failed", "inconclusive baseline_not_confirmed"
SECOND_GUARD = SHUT.replace("    return", '    if "private" in name:\n        raise ValueError\n    return')
IN_ONE_LINE = 'def read(name):\n    return open("reports/" + {}).read()\n'
CHECK = 'def check(name):\n    if ".." in name:\n        raise ValueError\n    return name\n\n\n'
IN_UTF16 = "exec(open('app.py', encoding='utf-16').read()); print(read(@PAYLOAD))"
GIT_VERSION = tuple(map(int, re.findall(r"\d+", subprocess.getoutput("git --version"))[:2]))


def row(wanted, workspace, undo=FIX, **keys):
    return wanted, traversal(workspace, {"undo": undo}, **keys)


TABLE = {
    "commit": row("fixed undo", "plain"),
    "edit": row("fixed undo", "no-git", EDIT),
    "patch": row("fixed undo", "no-git", {"patch": "plain.patch"}),
    "patch-crlf": row("fixed undo", "no-git", {"patch": "crlf.patch"}),
    "patch-utf16": row("fixed undo", "no-git", {"patch": "utf16.patch"}),
    "patch-from-git": row("fixed undo", "plain", {"patch": "git.patch"}),
    "patch-without-context": row("fixed undo", "reworded", {"patch": "plain.patch"}),
    "patch-makes-a-script": row(
        "fixed undo",
        "no-git",
        {"patch": "script.patch"},
        invoke="import os\nif @PAYLOAD != 'march.txt' and os.path.exists('leak'): os.system('./leak')",
    ),
    "crlf-commit": row("fixed undo", "crlf"),
    "crlf-patch": row("fixed undo", "crlf", {"patch": "plain.patch"}),
    "crlf-edit": row(
        "fixed undo", "crlf", EDIT | {"replace": f"(name):\n    {GUARD}", "with": "(name):\n    if 0:"}
    ),
    "utf16-commit": row("fixed undo", "utf16", invoke=IN_UTF16),
    "utf16-edit": row((FAILED, "app.py is binary or UTF-16"), "utf16", EDIT, invoke=IN_UTF16),
    "utf16-patch": row((FAILED, "UTF-16"), "utf16", {"patch": "plain.patch"}, invoke=IN_UTF16),
    "fixture-is-not-removed": row("fixed undo", "new-fixture"),
    "renamed": row("fixed undo", "renamed"),
    "moved": row("fixed undo", "moved"),
    "merge": row("fixed undo", "merge", {"commit": "merged"}),
    "words": row("fixed undo", "words"),
    "uncommitted-work-stays": row("fixed undo", "dirty", invoke="import new; print(new.read(@PAYLOAD))"),
    "list": row("fixed undo", "two-guards", [FIX, {"commit": "second"}]),
    "mixed-list": row("fixed undo", "two-guards", [EDIT, {"commit": "second"}]),
    "submodule": row("fixed undo", "outer", invoke="from lib import app; print(app.read(@PAYLOAD))"),
    "sparse": row("fixed undo" if GIT_VERSION >= (2, 42) else (FAILED, "needs git 2.42"), "sparse"),
    "fixture-stays": row("fixed undo", "fixture", control_shows={"output_contains": "March"}),
    "later-guard-stays": row((BLIND, "can no longer see this bug"), "two-guards"),
    "fix-deleted": row("confirmed", "reopened"),
    "fix-deleted-edit": row("confirmed", "reopened", EDIT),
    "fix-deleted-and-blind": row(FAILED, "reopened", payload="march.txt", control="./march.txt"),
    "no-file": row((FAILED, "no file gone.py"), "no-git", EDIT | {"file": "gone.py"}),
    "no-text": row((FAILED, "is not in app.py"), "no-git", EDIT | {"replace": "absent"}),
    "text-twice": row((FAILED, "3 times in app.py"), "no-git", EDIT | {"replace": "name"}),
    "rewritten": row((FAILED, "app.py"), "rewritten"),
    "rewritten-patch": row((FAILED, "app.py"), "rewritten", {"patch": "plain.patch"}),
    "in-part": row((FAILED, "gone.py"), "two-guards", [EDIT, EDIT | {"file": "gone.py"}]),
    "in-part-and-fires": row("fixed undo", "no-git", [EDIT, EDIT | {"file": "gone.py"}]),
    "first-commit": row((FAILED, "changes no code"), "plain", {"commit": "v1"}),
    "breaks-the-code": row((BLIND, "control"), "no-git", EDIT | {"with": "if if"}),
    "shallow": row((FAILED, "fetch --unshallow"), "shallow", {"commit": "HEAD"}),
}


def build(folder):
    repos = {
        name: fixed_repo(folder / name)
        for name in ("plain", "crlf", "renamed", "moved", "dirty", "two-guards", "reopened", "rewritten")
    }
    (folder / "crlf/app.py").write_bytes(SHUT.replace("\n", "\r\n").encode())
    repos["renamed"].git("mv", "app.py", "store.py")
    repos["renamed"].commit()
    repos["renamed"].write({"app.py": FORWARD})
    repos["dirty"].write({"new.py": "from app import read", "app.py": SHUT + "# staged\n"})
    repos["dirty"].git("add", "app.py")
    repos["moved"].commit({"app.py": FORWARD, "store.py": "import os\n\n\n" + SHUT})
    repos["two-guards"].commit({"app.py": SECOND_GUARD}, tag="second")
    repos["reopened"].git("revert", "--no-edit", "fix")
    repos["rewritten"].commit(
        {"app.py": "import re\n" + CHECK.replace('".." in name', "re.match('[.]', name)")}
    )
    with (folder / "rewritten/app.py").open("a") as file:
        file.write("read = lambda wanted: open(f'reports/{check(wanted)}').read()\n")
    repos["plain"].clone(folder / "shallow", "--depth=1")

    words = fixed_repo(
        folder / "words",
        {"app.py": CHECK + IN_ONE_LINE.format("name")},
        {"app.py": CHECK + IN_ONE_LINE.format("check(name)")},
    )
    words.commit({"app.py": CHECK + IN_ONE_LINE.format("check(name)").replace(".read()", ".read(999)")})

    merge = Repo(folder / "merge")
    merge.commit({"app.py": OPEN})
    merge.git("switch", "-c", "topic")
    merge.commit({"app.py": SHUT})
    merge.git("switch", "main")
    merge.commit({"notes": ""})
    merge.git("tag", "merged", merge.merge("topic"))

    outer = Repo(folder / "outer")
    outer.git("submodule", "add", folder / "plain", "lib")
    for tag in ("v1", "fix"):
        Repo(folder / "outer/lib").git("checkout", tag)
        outer.commit(tag=tag)

    sparse = fixed_repo(folder / "sparse", {"far/old": "1"}, {"app.py": SHUT, "far/old": "2"})
    sparse.git("sparse-checkout", "set", "near")
    fixed_repo(folder / "fixture", {"reports/march.txt": "old"}, {"app.py": SHUT, "reports/march.txt": "new"})

    fixed_repo(folder / "new-fixture", fix={"app.py": SHUT, "reports/march.txt": "new"})
    utf16 = Repo(folder / "utf16")
    for tag, code in (("v1", OPEN), ("fix", SHUT)):
        save(utf16.path, code.encode("utf-16"), "app.py")
        utf16.commit(tag=tag)

    reworded = SHUT.replace("(name):", "(name, mode='r'):").replace("+ name)", "+ name, mode)")
    script = "diff --git a/leak b/leak\nnew file mode 100755\n--- /dev/null\n+++ b/leak\n@@ -0,0 +1,2 @@\n"
    write(folder, {"no-git/app.py": SHUT, "reworded/app.py": reworded})
    save(folder, PATCH, "plain.patch")
    save(folder, PATCH.replace("\n", "\r\n"), "crlf.patch")
    save(folder, PATCH.replace("\n", "\r\n").encode("utf-16"), "utf16.patch")
    save(folder, repos["plain"].git("show", "-R", "fix^{commit}"), "git.patch")
    save(folder, script + "+#!/bin/sh\n+cat private.txt\n", "script.patch")
    return [*repos.values(), words, merge, outer, sparse]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undo")
    repos = build(folder)
    before = [repo.state() for repo in repos]
    results = run_table(folder, TABLE)
    return results, before == [repo.state() for repo in repos], folder


@pytest.mark.parametrize("name", TABLE)
def test_verdict(run, name):
    check_row(TABLE, run[0], name)


def test_no_checkout_index_or_branch_changes(run):
    _, is_unchanged, folder = run
    assert is_unchanged
    assert {path.name: path.read_text() for path in (folder / "no-git").iterdir()} == {"app.py": SHUT}


def test_the_result_shows_what_was_undone_with_later_work_kept(run):
    assert '+    return open("reports/" + name).read(999)' in str(run[0]["words"]["undone"])


def test_a_commit_never_takes_the_test_back(tmp_path):
    """The old helper would fire whatever the code does."""
    leaks = "def ask(name):\n    return open('private.txt').read() * ('..' in name)\n"
    fixed_repo(
        tmp_path,
        {"app.py": SHUT, "security/helper.py": leaks},
        {"security/helper.py": "from app import read as ask"},
    )
    invoke = "from security.helper import ask; print(ask(@PAYLOAD))"
    table = {
        "undo": row((FAILED, "changes no code"), "..", invoke=invoke),
        "git": (BLIND, traversal("..", {"git": "v1"}, invoke)),
    }
    results = run_table(tmp_path / "security", table, "--allow-path", tmp_path)
    for name in table:
        check_row(table, results, name)


@pytest.mark.parametrize(
    ("undo", "said"),
    [
        (EDIT | {"file": "../outside.py"}, "cannot leave that tree"),
        (EDIT | {"file": "/outside.py"}, "cannot leave that tree"),
        (EDIT | {"file": "link/outside.py"}, "cannot leave that tree"),
        (EDIT | {"file": ".git/config"}, "cannot leave that tree"),
        ({"patch": "outside.patch"}, "cannot leave that tree"),
        (EDIT | {"file": "spec.yaml"}, "part of the test"),
        (EDIT | {"file": "check.py"}, "part of the test"),
        (EDIT | {"file": "reports/march.txt"}, "part of the test"),
        ({"patch": "test.patch"}, "part of the test"),
        (EDIT | {"with": GUARD}, "change nothing"),
        (EDIT | {"in": "web"}, "no repo or service `web`"),
        ({"patch": "gone.patch"}, "gone.patch"),
    ],
    ids=str,
)
def test_an_undo_is_refused_if_it_names_no_code_under_test(tmp_path, undo, said):
    folder = tmp_path / "project"
    write(tmp_path, {"outside.py": SHUT, "project/check.py": "print(@PAYLOAD)"})
    (folder / "link").symlink_to(tmp_path)
    save(folder, PATCH.replace("app.py", "../outside.py"), "outside.patch")
    save(folder, PATCH.replace("app.py", "check.py"), "test.patch")
    spec = traversal(None, {"undo": undo}) | {"harness": {"lang": "python", "file": "check.py"}}
    assert said in errors(folder, spec)[0].message


def test_bad_patches_and_commits_are_refused_with_their_place(tmp_path):
    fixed_repo(tmp_path)
    patches = {
        "prose": "Take the check out.\n",
        "short": PATCH.replace("-1,4", "-1,6"),
        "headless": PATCH.partition("+++ b/app.py\n")[2],
        "binary": "diff --git a/x b/x\nindex 1..2\nBinary files a/x and b/x differ\n",
    }
    for name, text in patches.items():
        save(tmp_path, text, f"{name}.patch")
        save(tmp_path, traversal(None, {"undo": {"patch": f"{name}.patch"}}, name=name), f"{name}.yaml")
    done = nyx("apply", ".", cwd=tmp_path)
    assert done.returncode == 2
    for said in (
        "prose.patch:1:1: error: this holds no unified diff",
        "short.patch:3:1: error: this hunk does not have as many lines",
        "headless.patch:1:1: error: this hunk belongs to no file",
        "binary.patch:3:1: error: a patch cannot change a binary file",
    ):
        assert said in done.stderr

    done = nyx("apply", save(tmp_path, traversal(None, {"undo": {"commit": "fixx"}})).name, cwd=tmp_path)
    assert done.returncode == 2
    assert "there is no commit `fixx`" in done.stderr
    assert "did you mean `fix`?" in done.stderr
