"""`baseline.git` and `--against`, in scratch repositories."""

import json
import os
import shlex
import shutil
import sys

import pytest

from support.command import apply, nyx, write
from support.history import FIXED, VULNERABLE, Repo, harness
from support.images import python_image

SERVICE = """
    import os, socketserver
    from http.server import BaseHTTPRequestHandler
    import app

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            try:
                status, text = 200, app.read(self.headers.get("Report", "march.txt"))
            except ValueError:
                status, text = 403, ""
            self.send_response(status)
            self.end_headers()
            self.wfile.write(text.encode())

    address = os.environ.get("HOST", "127.0.0.1"), int(os.environ["PORT"])
    socketserver.TCPServer(address, Handler).serve_forever()
"""


def chain(environment, baseline, service="files", first_step=""):
    return f"""
        apiVersion: nyx-orch/v1
        kind: Chain
        name: traversal
        baseline: {{git: {baseline}}}
        environment: {environment}
        files: {{reports/march.txt: March, private.txt: {{template: "{{{{ canary }}}}"}}}}
        steps:
          {first_step}
          - id: read
            http: {{service: {service}, path: /, headers: {{Report: "{{{{ payload }}}}"}}}}
            payload: ../private.txt
            control: march.txt
            rejected_when: {{http_status: 403}}
        oracle: {{output_contains: "{{{{ canary }}}}"}}
    """


def services(**folders):
    return json.dumps(
        {
            "services": {
                name: {"command": ["python3", "serve.py"], "workspace": at} for name, at in folders.items()
            }
        }
    )


def fixed_repo(path, folder=".", **others):
    repo = Repo(path)
    repo.old = repo.commit(
        {f"{folder}/app.py": VULNERABLE, f"{folder}/serve.py": SERVICE, **others}, tag="v1"
    )
    repo.new = repo.commit({f"{folder}/app.py": FIXED})
    return repo


@pytest.fixture
def repo(tmp_path):
    return fixed_repo(tmp_path / "repo")


def verdict(*args, cwd, **options):
    code, [result] = apply(*args, cwd=cwd, **options)
    return code, result["verdict"]


def refusal(*args, cwd, **options):
    done = nyx("apply", *args, cwd=cwd, **options)
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


def test_fixed_with_the_checkout_untouched_and_nothing_of_the_repository_run(repo, tmp_path):
    repo.commit({"spec.yaml": harness("baseline: {git: v1}"), ".gitattributes": "* filter=any", "notes": ""})
    head = repo.git("rev-parse", "HEAD")
    repo.write({"notes": "staged"})
    repo.git("add", "notes")
    write(tmp_path, {"alarm": f"#!/bin/sh\ntouch {tmp_path}/rang\ncat\n"})
    (alarm := tmp_path / "alarm").chmod(0o755)
    for hook in ("post-checkout", "post-index-change", "reference-transaction"):
        shutil.copy(alarm, repo.path / ".git/hooks" / hook)
    for setting in ("core.fsmonitor", "filter.any.clean", "filter.any.smudge"):
        repo.git("config", setting, alarm)
    repo.git("config", "filter.any.required", "true")
    os.utime(repo.path / "app.py", (1, 1))
    before = repo.state()

    # As within a hook of another repository.
    other = Repo(tmp_path / "other").path
    hook = {"GIT_DIR": f"{other}/.git", "GIT_INDEX_FILE": f"{other}/index", "GIT_WORK_TREE": str(other)}
    code, [result] = apply("spec.yaml", cwd=repo.path, env=hook)

    assert (code, result["verdict"]) == (0, "fixed")
    assert result["revisions"] == [
        {"variant": "current", "repo": ".", "commit": head, "dirty": True},
        {"variant": "baseline", "repo": ".", "commit": repo.old, "dirty": False},
    ]
    assert repo.state() == before
    assert not (tmp_path / "rang").exists()
    repo.git("status")
    assert (tmp_path / "rang").exists()


def test_a_baseline_without_the_bug_proves_nothing(repo):
    repo.write({"spec.yaml": harness("baseline: {git: HEAD}")})
    code, [result] = apply("spec.yaml", cwd=repo.path)
    assert (code, result["verdict"], result["reason"]) == (3, "inconclusive", "baseline_not_confirmed")


def test_the_harness_file_and_values_stay_todays(tmp_path):
    repo = fixed_repo(tmp_path, payload="stale", march="stale")
    spec = """
        apiVersion: nyx-orch/v1
        kind: Harness
        name: traversal
        baseline: {git: v1}
        files: {reports/march.txt: {file: march}, private.txt: {template: "{{ canary }}"}}
        harness: {lang: python, file: new/check.py}
        payload: {file: payload}
        control: march.txt
        control_shows: {output_contains: March}
        oracle: {output_contains: "{{ canary }}"}
        rejected_when: {raised: ValueError}
    """
    check = "import app, os\nprint(app.read(os.fsdecode(@PAYLOAD)))"
    repo.write({"spec.yaml": spec, "new/check.py": check, "payload": "../private.txt", "march": "March"})
    assert verdict("spec.yaml", cwd=repo.path) == (0, "fixed")


def test_git_and_vars_together(tmp_path):
    repo = Repo(tmp_path)
    repo.commit({"app.py": "import os\nread = __import__(os.environ['FORM']).read"})
    repo.commit({"legacy.py": VULNERABLE, "modern.py": FIXED}, tag="v1")
    repo.commit({"legacy.py": FIXED})
    lines = ("vars: {form: modern}", 'sandbox: {env: {FORM: "{{ vars.form }}"}}')
    baselines = {"both": "git: v1, vars: {form: legacy}", "git": "git: v1", "vars": "vars: {form: legacy}"}
    repo.write(
        {
            f"{name}.yaml": harness(*lines, f"baseline: {{{text}}}", name=name)
            for name, text in baselines.items()
        }
    )
    _, results = apply(".", cwd=repo.path)
    assert [result["verdict"] for result in results] == ["fixed", "inconclusive", "inconclusive"]


def test_against_serves_a_folder_and_writes_the_tree_once_if_needed(repo, tmp_path):
    repo.write({f"specs/{name}.yaml": harness("workspace: ..", name=name) for name in "abc"})
    write(
        tmp_path, {"bin/git": f'#!/bin/sh\necho "$*" >> {tmp_path}/calls\nexec {shutil.which("git")} "$@"\n'}
    )
    (tmp_path / "bin/git").chmod(0o755)
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}

    for code, expected, writings in ((VULNERABLE, "confirmed", 0), (FIXED, "fixed", 1)):
        repo.write({"app.py": code})
        _, results = apply("specs", "--against", "v1", cwd=repo.path, env=env)
        assert [result["verdict"] for result in results] == [expected] * 3
        assert (tmp_path / "calls").read_text().count("cat-file --batch ") == writings


def test_a_workspace_that_did_not_exist_is_never_fixed(repo):
    repo.commit({"security/spec.yaml": harness("baseline: {git: v1}"), "security/app.py": FIXED})
    code, [result] = apply("security", cwd=repo.path)
    assert (code, result["verdict"], result["reason"]) == (3, "inconclusive", "baseline_not_confirmed")
    assert f"the folder security did not exist at {repo.old[:12]}; `workspace`" in result["message"]


def test_an_ignored_dependency_reaches_the_baseline(tmp_path):
    repo = Repo(tmp_path)
    repo.commit({".gitignore": "generated.py", "app.py": "import generated\nfrom form import read"})
    repo.commit({"form.py": VULNERABLE}, tag="v1")
    repo.commit({"form.py": FIXED, "generated.py": "", "spec.yaml": harness("baseline: {git: v1}")})
    assert verdict(".", cwd=repo.path) == (0, "fixed")


def test_a_chain_in_a_new_folder_keeps_its_own_scripts(tmp_path):
    repo = fixed_repo(tmp_path, "files")
    spec = chain(services(files="../files"), "v1", first_step="- {id: prepare, run: [sh, prepare.sh]}")
    repo.write({"security/chain.yaml": spec, "security/prepare.sh": "true"})
    assert verdict("security", cwd=repo.path) == (0, "fixed")


def test_several_repositories_need_a_revision_each(tmp_path):
    files, _ = fixed_repo(tmp_path / "files"), fixed_repo(tmp_path / "other")
    both = services(files="files", other="other")
    write(tmp_path, {"bare.yaml": chain(both, "v1"), "typo.yaml": chain(both, "{file: v1}")})
    assert "git: {files: REV, other: REV}" in refusal("bare.yaml", cwd=tmp_path)
    assert "did you mean `files`?" in refusal("typo.yaml", cwd=tmp_path)

    write(tmp_path, {"chain.yaml": chain(both, "{files: v1}")})
    code, [result] = apply("chain.yaml", cwd=tmp_path)
    assert (code, result["verdict"]) == (0, "fixed")
    assert [(each["variant"], each["repo"]) for each in result["revisions"]] == [
        ("current", "files"),
        ("current", "other"),
        ("baseline", "files"),
    ]
    assert result["revisions"][-1]["commit"] == files.old


def test_a_name_takes_back_only_its_own_folder(tmp_path):
    repo = fixed_repo(tmp_path, "files", **{"other/app.py": FIXED, "other/serve.py": SERVICE})
    repo.write({"chain.yaml": chain(services(files="files", other="other"), "{other: v1}")})
    assert verdict("chain.yaml", cwd=repo.path) == (3, "inconclusive")


def compose(extra=""):
    return f"""
        services:
          web:
            image: {python_image()}
            command: [python3, serve.py]
            working_dir: /srv
            environment: {{HOST: 0.0.0.0, PORT: "8000"}}
            expose: [8000]
            volumes: [".:/srv"]
            {extra}
    """


@pytest.mark.needs_sandbox
def test_a_compose_stack_goes_back_and_is_held_to_the_same_rules(tmp_path):
    repo = fixed_repo(tmp_path / "shop", **{"compose.yaml": compose()})
    repo.commit({"compose.yaml": compose("privileged: true"), "app.py": VULNERABLE}, tag="lax")
    repo.commit({"compose.yaml": compose(), "app.py": FIXED})
    write(tmp_path, {"chain.yaml": chain("{repos: {shop: shop}}", "{shop: v1}", service="shop-web")})
    assert verdict("chain.yaml", "--backend", "birdcage", cwd=tmp_path) == (0, "fixed")

    code, [result] = apply("chain.yaml", "--backend", "birdcage", "--against", "lax", cwd=tmp_path)
    assert (code, result["reason"]) == (3, "baseline_not_confirmed")
    assert "--allow-host-access" in result["message"]


def test_an_unknown_revision_stops_everything(repo):
    repo.git("tag", "release-1.4.0")
    repo.write({"a.yaml": harness(name="a"), "b.yaml": harness("baseline: {git: release-1.40}", name="b")})
    said = refusal(".", cwd=repo.path)
    assert "b.yaml:10:17: error: there is no commit `release-1.40`" in said
    assert "did you mean `release-1.4.0`?" in said
    assert "there is no commit `--all`" in refusal("a.yaml", "--against=--all", cwd=repo.path)


def test_no_repository_and_no_git(repo, tmp_path):
    for folder in (tmp_path / "plain", repo.path):
        write(folder, {"spec.yaml": harness("baseline: {git: v1}"), "app.py": FIXED, "plain.yaml": harness()})
    assert "spec.yaml:10:17: error: " in (said := refusal("spec.yaml", cwd=tmp_path / "plain"))
    assert "is not in a git repository" in said

    without_git = {"PATH": os.path.dirname(sys.executable)}
    assert "needs git, which is not on PATH" in refusal("spec.yaml", cwd=repo.path, env=without_git)
    assert verdict("plain.yaml", cwd=repo.path, env=without_git) == (0, "not_confirmed")


def test_a_shallow_clone_gets_a_fetch_command_that_works(repo, tmp_path):
    repo.commit({"spec.yaml": harness("baseline: {git: v1}")})
    clone = repo.clone(tmp_path / "a clone", "--depth=1")
    said = refusal("spec.yaml", cwd=clone.path)
    clone.git(*shlex.split(said.partition("fetch the rest with: git ")[2].splitlines()[0]))
    assert verdict("spec.yaml", cwd=clone.path) == (0, "fixed")


def test_history_needs_the_whole_repository_permitted(tmp_path):
    repo = fixed_repo(tmp_path / "repo", "part")
    write(
        here := tmp_path / "specs", {"spec.yaml": harness("baseline: {git: v1}", "workspace: ../repo/part")}
    )
    said = refusal("spec.yaml", "--allow-path", repo.path / "part", cwd=here)
    assert f"pass --allow-path {repo.path}\n" in said
    assert verdict("spec.yaml", "--allow-path", repo.path, cwd=here) == (0, "fixed")
