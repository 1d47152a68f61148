"""`nyx-orch prove`, on scratch repositories."""

import os
import subprocess
import sys
import venv

import pytest
import yaml

from support.command import NYX_ORCH, nyx
from support.fixes import GUARDED, NEW_TEST, NO_PLUGINS, OLD_TESTS, OPEN, project, prove, run
from support.history import Repo
from support.specs import outcome


def only(*args, cwd):
    code, (result,) = prove(*args, cwd=cwd)
    return code, outcome(result), result["message"]


def test_a_proof_names_its_test_and_shows_the_undo(tmp_path):
    before = project(tmp_path).state()
    done = run("prove", "fix", "--junit", tmp_path.parent / "junit.xml", cwd=tmp_path / "tests")
    assert done.returncode == 0, done.stdout
    assert "tests/test_app.py::test_dots failed: DID NOT RAISE" in done.stdout
    assert '| -    if ".." in name:' in done.stdout
    assert "running 1 test" in done.stderr
    assert 'failures="0"' in (tmp_path.parent / "junit.xml").read_text()
    assert Repo(tmp_path).state() == before


def test_a_lost_fix_is_confirmed(tmp_path):
    project(tmp_path).write({"app.py": OPEN})
    assert only("fix", cwd=tmp_path)[:2] == (1, "confirmed oracle_fired")


def test_a_test_that_does_not_guard_its_fix(tmp_path):
    project(tmp_path, test="\n    def test_dots():\n        assert clean('a.b')\n")
    code, verdict, message = only("fix", "--write", "security", cwd=tmp_path)
    assert (code, verdict) == (3, "inconclusive baseline_not_confirmed")
    assert "the test does not guard this fix" in message
    assert not list((tmp_path / "security").iterdir())


def test_the_server_that_tests_use_never_goes_back(tmp_path):
    repo = Repo(tmp_path)
    repo.commit(
        {"app.py": OPEN, "dummyserver/__init__.py": "UP = 0", "tests/test_app.py": OLD_TESTS} | NO_PLUGINS
    )
    blind = "\n    def test_dots():\n        assert __import__('dummyserver').UP\n"
    repo.commit(
        {"app.py": GUARDED, "dummyserver/__init__.py": "UP = 1", "tests/test_app.py": OLD_TESTS + blind}
    )
    code, _, message = only("HEAD", cwd=tmp_path)
    assert (code, "does not guard this fix" in message) == (3, True)


def test_a_fix_in_compiled_code_never_blames_the_test(tmp_path):
    repo = project(tmp_path)
    repo.commit({"fast.c": "int guard;", "tests/test_fast.py": OLD_TESTS + NEW_TEST})
    code, verdict, message = only("HEAD", cwd=tmp_path)
    assert (code, verdict, "fast.c has to be compiled" in message) == (3, "inconclusive undo_failed", True)


def test_a_part_of_an_undo_never_blames_the_test(tmp_path):
    repo = project(tmp_path)
    moved = "def tidy(text):\n    return int('x') if text.count('..') else text.strip().lower()\n"
    repo.commit({"paths.py": moved, "app.py": "import paths\nglobals()['clean'] = paths.tidy\n"})
    code, verdict, message = only("fix", cwd=tmp_path)
    assert (code, verdict) == (3, "inconclusive undo_failed")
    assert "app.py" in message
    assert "not guard" not in message


def test_another_exception_is_offered_as_an_oracle(tmp_path):
    repo = Repo(tmp_path)
    crash = ("name.lower()", "name.lower() + {False: ''}['..' in name]")
    repo.commit({"app.py": OPEN.replace(*crash), "tests/test_app.py": OLD_TESTS} | NO_PLUGINS)
    repo.commit({"app.py": GUARDED.replace(*crash), "tests/test_app.py": OLD_TESTS + NEW_TEST})
    code, (result,) = prove("HEAD", cwd=tmp_path)
    assert code == 3
    assert "`oracle: {raised: KeyError}`" in result["message"]
    offered = yaml.safe_load(result["advice"].partition("on that:\n")[2])
    (tmp_path / "spec.yaml").write_text(yaml.dump(offered | {"oracle": {"raised": "KeyError"}}))
    assert run("apply", "spec.yaml", cwd=tmp_path).returncode == 0
    assert "pass --raised KeyError" in result["advice"]
    assert prove("HEAD", "--raised", "KeyError", cwd=tmp_path)[0] == 0


def test_a_test_that_hangs_without_the_fix(tmp_path):
    repo = Repo(tmp_path)
    hangs = OPEN.replace(
        "name = name.strip()", "__import__('time').sleep(600 * ('..' in name)); name = name.strip()"
    )
    repo.commit({"app.py": hangs, "tests/test_app.py": OLD_TESTS} | NO_PLUGINS)
    repo.commit({"app.py": GUARDED, "tests/test_app.py": OLD_TESTS + NEW_TEST})
    code, _, message = only("HEAD", "--timeout", "4s", cwd=tmp_path)
    assert (code, "test_dots ran out of time" in message, "{slower_than: " in message) == (3, True, True)


def test_a_test_that_hangs_does_not_hide_the_next(tmp_path):
    hangs = """
    def test_waits():
        while "raise" not in open("app.py").read():
            __import__("time").sleep(1)
"""
    project(tmp_path, test=hangs + NEW_TEST)
    code, _, message = only("fix", "--timeout", "4s", cwd=tmp_path)
    assert (code, "test_dots failed" in message, "test_waits, which hangs" in message) == (0, True, True)


def test_the_projects_own_environment_is_found(tmp_path):
    project(tmp_path, **{".gitignore": ".venv\n"})
    venv.create(tmp_path / ".venv", symlinks=True)
    (packages,) = tmp_path.glob(".venv/lib/*/site-packages")
    (packages / "pytest").mkdir()
    (packages / "pytest/__init__.py").write_text("raise ImportError('the one of the project')")
    env = {name: value for name, value in os.environ.items() if name != "VIRTUAL_ENV"}
    argv = [NYX_ORCH, "prove", "fix", "--allow-path", sys.base_prefix]
    done = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, "has no pytest (the one of the project)" in done.stdout) == (3, True), (
        done.stdout
    )


def test_no_test_and_a_named_one(tmp_path):
    repo = project(tmp_path, test="")
    assert only("fix", cwd=tmp_path)[:2] == (3, "inconclusive no_test")
    repo.write({"tests/test_later.py": OLD_TESTS + NEW_TEST})
    assert only("fix", "--test", "test_later.py::test_dots", cwd=tmp_path / "tests")[0] == 0
    code, verdict, message = only("fix", "--test", "tests/test_later.py::test_typo", cwd=tmp_path)
    assert (code, verdict, "test_typo was not found" in message) == (3, "inconclusive no_test", True)


def test_it_follows_code_and_tests_that_were_rewritten(tmp_path):
    repo = project(tmp_path)
    (tmp_path / "tests/unit").mkdir()
    repo.git("mv", "tests/test_app.py", "tests/unit/test_names.py")
    repo.commit()
    fails_here = OLD_TESTS.replace('clean("A") == "a"', "open('/no/such/file')")
    later = GUARDED.replace('".." in name', 'name.count("..")').replace("ValueError(", "UnicodeError(")
    repo.commit(
        {"app.py": later, "tests/unit/test_names.py": fails_here + NEW_TEST.replace("dots", "dots_too")}
    )
    code, _, message = only("fix", cwd=tmp_path)
    assert (code, "tests/unit/test_names.py::test_dots_too failed" in message) == (0, True), message


def test_a_control_that_fails_today_is_left_out(tmp_path):
    repo = project(tmp_path)
    repo.commit({"app.py": GUARDED.replace("name.lower()", "name")})
    assert only("fix", "--write", "security", cwd=tmp_path)[0] == 0
    (spec,) = (yaml.safe_load(path.read_text()) for path in (tmp_path / "security").glob("*.yaml"))
    assert spec["control"] == ["tests/test_app.py::test_strips"]


def test_a_test_that_only_sees_a_later_change_proves_nothing(tmp_path):
    """Putting the old function back loses the later guard too."""
    repo = project(tmp_path, test="\n    def test_dots():\n        assert clean('a.b')\n")
    later = "def clean(text):\n    return {'/': ''}.get(text, text.strip().lower())\n"
    test = "\n    def test_dots():\n        assert not clean('/')\n"
    repo.commit({"app.py": later, "tests/test_app.py": OLD_TESTS + test})
    assert only("fix", cwd=tmp_path)[:2] == (3, "inconclusive undo_failed")


def test_the_log_is_saved_and_guards_a_shallow_clone(tmp_path):
    repo = project(tmp_path / "full", message="Refuse dots {{ vars.x }}\n\nFixes cve-2030-12345.")
    repo.git("switch", "-c", "side")
    slash = GUARDED.replace("name.lower()", "name.lower().lstrip('/')")
    rows = (
        "\n    @pytest.mark.parametrize('n', ['/a'])\n    def test_root(n):\n        assert clean(n) == 'a'\n"
    )
    log = "- Strip slashes. :ghsa:`2222-3333-4444`\n"
    repo.commit({"app.py": slash, "tests/test_app.py": OLD_TESTS + NEW_TEST + rows, "CHANGES.rst": log})
    repo.git("switch", "main")
    repo.git("merge", "--no-ff", "-m", "Merge GHSA-2222-3333-4444", "side")
    repo.commit({"CHANGES.rst": log.replace("Strip", "Remove")}, "Reword")
    code, results = prove("--log", "--write", "security", cwd=repo.path)
    assert (code, [each["finding"]["id"] for each in results]) == (
        0,
        ["GHSA-2222-3333-4444", "CVE-2030-12345"],
    )
    repo.commit()
    clone = repo.clone(tmp_path / "shallow", "--depth=1")
    assert run("apply", "security", cwd=clone.path).returncode == 0
    clone.write({"app.py": GUARDED})
    assert run("apply", "security", "--name", "GHSA*", cwd=clone.path).returncode == 1
    for flags in (["--log"], ["HEAD"]):
        done = run("prove", *flags, cwd=clone.path)
        assert (done.returncode, "fetch --unshallow" in done.stderr) == (2, True)
    done = run("prove", "--log", "--since", "HEAD~2", cwd=repo.path)
    assert (done.returncode, "no commit's message" in done.stderr) == (2, True)


def test_a_file_of_the_users_is_never_replaced(tmp_path):
    repo = project(tmp_path)
    repo.write({(name := f"security/fix-{repo.git('rev-parse', 'HEAD')[:8]}.yaml"): "mine"})
    done = run("prove", "fix", "--write", "security", cwd=tmp_path)
    assert (done.returncode, (tmp_path / name).read_text()) == (2, "mine")


def test_a_test_that_cannot_be_collected(tmp_path):
    project(tmp_path, test=NEW_TEST + "\n    import no_such_module\n")
    code, verdict, message = only("fix", cwd=tmp_path)
    assert (code, verdict, "no_such_module" in message) == (3, "errored setup_failed", True)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ([], "name the commit"),
        (["typo"], "there is no commit `typo`"),
        (["fix", "--since", "old"], "--since goes with --log"),
        (["fix", "--test", "../test_a.py"], "is not inside"),
    ],
)
def test_wrong_usage(tmp_path, flags, words):
    project(tmp_path)
    done = nyx("prove", *flags, cwd=tmp_path)
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr


def test_outside_a_repository(tmp_path):
    done = nyx("prove", "HEAD", cwd=tmp_path)
    assert (done.returncode, "not in a git repository" in done.stderr) == (2, True)
