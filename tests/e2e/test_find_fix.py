"""A git baseline finds its fix, and undoes that on today's code."""

import json
import shlex

import pytest

from support.command import apply, nyx
from support.history import BROKEN, FIXED, VULNERABLE, Repo
from support.proofs import check_row, fixed_repo, proved, traversal
from support.specs import run_table, save

GIT = {"git": "v1"}
GUARDED = (
    "import guard\n\ndef read(name):\n    guard.check(name)\n    return open('reports/' + name).read()\n"
)
CHECK = "def check(name):\n    if '..' in name:\n        raise ValueError\n"
NO_CHECK = "def check(name):\n    pass\n"


def with_library(workspace):
    baseline = GIT | {"vars": {"library": "old"}}
    return traversal(
        workspace, baseline, vars={"library": "new"}, sandbox={"env": {"LIBRARY": "{{ vars.library }}"}}
    )


TABLE = {
    "long": ("fixed undo", traversal("long", GIT)),
    "branch": ("fixed undo", traversal("branch", GIT)),
    "release": ("fixed undo", traversal("release", {"git": "released"})),
    "uncommitted": (("fixed undo", "uncommitted"), traversal("uncommitted", GIT)),
    "old-dependency": ("fixed undo", with_library("old-dependency")),
    "fixed-dependency": ("fixed vars", with_library("fixed-dependency")),
    "blind": (("inconclusive baseline_not_confirmed", "can no longer see"), traversal("blind", GIT)),
    "reopened-and-blind": ("inconclusive undo_failed", traversal("reopened", GIT)),
    "among-broken": (("inconclusive undo_failed", "one of 2 commits"), traversal("broken", GIT)),
    "cut-off": (("inconclusive undo_failed", "fetch --unshallow"), traversal("shallow", GIT)),
}


def build(folder):
    """The commit that each spec should name."""
    fixes = {}
    long = Repo(folder / "long")
    long.commit({"app.py": VULNERABLE}, tag="v1")
    for number in range(1, 13):
        code = {5: FIXED, 9: BROKEN, 10: FIXED}.get(number)
        commit = long.commit({"notes": str(number)} | ({"app.py": code} if code else {}))
        fixes |= {"long": commit} if number == 5 else {}
    shallow = long.clone(folder / "shallow", "--depth=2")
    shallow.git("fetch", "--depth=1", "origin", "tag", "v1")

    branch = Repo(folder / "branch")
    branch.commit({"app.py": VULNERABLE}, tag="v1")
    branch.git("switch", "-c", "topic")
    branch.commit({"one": ""})
    fixes["branch"] = branch.commit({"app.py": FIXED})
    branch.commit({"two": ""})
    branch.git("switch", "main")
    branch.commit({"three": ""})
    branch.merge("topic")

    release = fixed_repo(folder / "release")
    release.git("switch", "--detach", "v1")
    release.commit({"version": "1"}, tag="released")
    release.git("switch", "main")
    fixes["release"] = release.fix

    fixed_repo(folder / "uncommitted", fix={"notes": ""}).write({"app.py": GUARDED, "guard.py": CHECK})

    needs = "import os\nassert os.environ['LIBRARY'] == '{}'\n"
    dependent = Repo(folder / "old-dependency")
    dependent.commit({"app.py": GUARDED, "guard.py": "import library\n" + NO_CHECK})
    dependent.commit({"library.py": needs.format("old")}, tag="v1")
    dependent.commit({"library.py": needs.format("new")})
    fixes["old-dependency"] = dependent.commit({"guard.py": "import library\n" + CHECK})
    by_library = CHECK.replace("if ", "if __import__('os').environ['LIBRARY'] == 'new' and ")
    fixed_repo(folder / "fixed-dependency", {"app.py": GUARDED, "guard.py": by_library}, {"notes": ""})

    for name in ("blind", "reopened"):
        repo = fixed_repo(folder / name, {"app.py": GUARDED, "guard.py": NO_CHECK}, {"guard.py": CHECK})
        repo.commit({"guard.py": NO_CHECK} if name == "reopened" else {})
        repo.commit({"app.py": GUARDED.replace("'reports/' + name", "'reports/march.txt'")})

    fixed_repo(folder / "broken", fix={"app.py": BROKEN}).commit({"app.py": FIXED})
    return fixes


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("search")
    fixes = build(folder)
    repos = [Repo(path) for path in folder.iterdir()]
    before = [repo.state() for repo in repos]
    results = run_table(folder, TABLE)
    return results, fixes, before == [repo.state() for repo in repos]


@pytest.mark.parametrize("name", TABLE)
def test_verdict_and_the_fix_that_it_names(run, name):
    results, fixes, _ = run
    check_row(TABLE, results, name)
    if name in fixes:
        assert [fix["commit"] for fix in results[name]["fixed_by"]] == [fixes[name]]
        assert f"fixed by {fixes[name][:7]} (" in results[name]["message"]


def test_no_checkout_index_or_branch_changes(run):
    assert run[2]


def test_history_that_is_cut_off_gives_a_command_that_works(run):
    result = run[0]["cut-off"]
    assert "nyx-orch pin" in result["advice"]
    _, path, *fetch = shlex.split(result["message"].partition("fetch the rest with: git ")[2])
    (clone := Repo(path)).git(*fetch)
    _, [result] = apply("cut-off.spec.yaml", cwd=clone.path.parent)
    assert proved(result) == "fixed undo"


def test_the_search_shows_progress_and_is_remembered_but_the_undo_runs_every_time(tmp_path):
    repo = fixed_repo(tmp_path / "repo", {"app.py": GUARDED, "guard.py": NO_CHECK}, {"guard.py": CHECK})
    save(repo.path, traversal(None, GIT))

    def again():
        cache = {"NYX_ORCH_CACHE_DIR": str(tmp_path / "cache")}
        done = nyx("apply", "spec.yaml", "--format", "json", cwd=repo.path, env=cache)
        searched = f"looking for the fix: {repo.fix[:12]} is not_confirmed" in done.stderr
        return proved(json.loads(done.stdout)["results"][0]), searched

    # With one commit there is nothing to search.
    assert again() == ("fixed undo", False)
    repo.commit({"notes.txt": ""})
    assert again() == ("fixed undo", True)
    assert again() == ("fixed undo", False)
    repo.commit({"app.py": GUARDED.replace("'reports/' + name", "'reports/march.txt'")})
    assert again()[0] == "inconclusive baseline_not_confirmed"
