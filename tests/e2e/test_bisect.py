"""`nyx-orch bisect`, and a finding's way from `init` to its return."""

import json

import pytest

from support.command import apply, nyx
from support.history import BROKEN, FIXED, VULNERABLE, Repo, harness


@pytest.fixture
def repo(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.write({".git/info/exclude": "spec.yaml", "spec.yaml": harness("baseline: {git: v1}")})
    return repo


def commits(repo, *forms):
    """The first that is vulnerable gets the tag v1."""
    made = [repo.commit({"app.py": form}, f"Change {number}") for number, form in enumerate(forms)]
    repo.git("tag", "v1", made[forms.index(VULNERABLE)])
    return made


def bisect(repo, *args):
    done = nyx("bisect", "spec.yaml", *args, "--format", "json", cwd=repo.path)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def test_from_init_to_a_regression(tmp_path):
    repo = Repo(tmp_path)
    repo.commit({"app.py": VULNERABLE}, tag="v1.4.0")
    assert nyx("init", "security", cwd=repo.path).returncode == 0
    spec = repo.path / "security/harness.yaml"
    text = (
        spec.read_text().replace("# baseline:", "baseline:").replace("import example_reports", "import app")
    )
    spec.write_text(text.replace("example_reports.read", "app.read"))
    repo.commit()
    code, [result] = apply("security", cwd=repo.path)
    assert (code, result["verdict"]) == (1, "confirmed")

    fix = repo.commit({"app.py": FIXED}, "Refuse \x1b[2Jdots")
    repo.commit({"README": ""})
    code, [result] = apply("security", cwd=repo.path)
    assert (code, result["verdict"]) == (0, "fixed")

    before = repo.state()
    done = nyx("bisect", spec, cwd=repo.path)
    assert done.returncode == 0
    assert done.stdout.startswith(f"harness: {fix[:12]} fixed the bug\n  {fix}  ")
    assert done.stdout.endswith("Test: Refuse \\x1b[2Jdots\n")
    assert repo.state() == before

    repo.git("revert", "--no-edit", fix)
    reports = {"sarif": "out.sarif", "junit": "out.xml", "html": "out.html"}
    done = nyx("apply", "security", *(f"--{flag}={name}" for flag, name in reports.items()), cwd=repo.path)
    assert done.returncode == 1
    [run] = json.loads((repo.path / "out.sarif").read_text())["runs"]
    assert len(run["results"]) == 1
    assert "<failure" in (repo.path / "out.xml").read_text()
    assert "APP-1" in (repo.path / "out.html").read_text()
    assert repo.git("rev-parse", "HEAD") in nyx("bisect", spec, "--introduced", cwd=repo.path).stdout


def test_both_ways_past_commits_that_cannot_be_judged(repo):
    made = commits(repo, FIXED, FIXED, VULNERABLE, BROKEN, BROKEN, VULNERABLE, FIXED, FIXED)
    code, found = bisect(repo)
    assert (code, found["outcome"], found["commit"]) == (0, "found", made[6])
    assert "errored" in {each["verdict"] for each in found["tested"]}
    assert found["suspects"][0]["subject"] == "Change 6"

    code, found = bisect(repo, "--introduced")
    assert (code, found["looking_for"], found["commit"]) == (0, "introduced", made[2])
    assert bisect(repo, "--introduced", "--from", made[0], "--to", made[2])[1]["commit"] == made[2]


def test_a_range_is_called_a_range(repo):
    made = commits(repo, VULNERABLE, BROKEN, BROKEN, FIXED, FIXED)
    code, found = bisect(repo)
    assert (code, found["outcome"], found["commit"]) == (3, "range", None)
    assert [each["commit"] for each in found["suspects"]] == [made[3], made[2], made[1]]


def test_a_baseline_on_a_release_branch(repo):
    repo.commit({"app.py": VULNERABLE})
    repo.git("switch", "-c", "release")
    repo.commit(tag="v1")
    repo.git("switch", "main")
    fix = repo.commit({"app.py": FIXED})
    assert bisect(repo)[1]["commit"] == fix


def test_ends_that_do_not_differ_name_no_commit(repo):
    made = commits(repo, BROKEN, VULNERABLE, VULNERABLE)
    repo.write({"app.py": FIXED})
    code, found = bisect(repo)
    assert (code, found["outcome"], found["suspects"]) == (1, "no_change", [])
    assert "uncommitted changes are not searched" in found["message"]

    code, found = bisect(repo, "--from", made[0])
    assert (code, found["outcome"]) == (3, "undecided")


def test_ends_the_wrong_way_round(repo):
    made = commits(repo, FIXED, VULNERABLE)
    code, found = bisect(repo, "--to", made[0])
    assert (code, found["commit"]) == (1, None)


def test_the_edge_of_a_shallow_clone_is_not_the_first_commit(repo, tmp_path):
    commits(repo, FIXED, VULNERABLE, VULNERABLE)
    clone = repo.clone(tmp_path / "clone", "--depth=1")
    clone.write({"spec.yaml": harness()})
    code, found = bisect(clone, "--introduced")
    assert (code, found["commit"]) == (3, None)
    assert "fetch --unshallow" in found["message"]


@pytest.mark.parametrize(
    ("spec", "flags", "said"),
    [
        (harness(), [], "pass --from REV"),
        (harness(), ["--from=--all"], "there is no commit `--all`"),
        (harness("baseline: {git: v2}"), [], "spec.yaml:10:17"),
        (harness("matrix: {n: [1, 2]}"), [], "choose one with --name:\n  traversal[n=1]"),
        (harness(), ["--repo", "web"], "no repo or service `web`"),
    ],
    ids=["no old end", "flag", "unknown", "matrix", "repo"],
)
def test_bad_input(repo, spec, flags, said):
    commits(repo, VULNERABLE)
    repo.write({"spec.yaml": spec})
    done = nyx("bisect", "spec.yaml", *flags, cwd=repo.path)
    assert (done.returncode, done.stdout) == (2, "")
    assert said in done.stderr
