"""The docs say what the product does."""

import json
import os
import re
import shutil
import subprocess

import pytest

from nyx_orch.orchestrator.cli.main import COMMANDS
from nyx_orch.orchestrator.results import Reason
from nyx_orch.orchestrator.spec.parse.schema import schema_text
from support.command import NYX_ORCH, ROOT, apply, nyx, write
from support.history import git_environment
from support.specs import save

PAGES = {
    str(page.relative_to(ROOT)): page.read_text() for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
}


def specs_in(page):
    return re.findall(r"```yaml\n(apiVersion:.*?)```", PAGES[page], re.DOTALL)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", PAGES[page], re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_the_specs_of_the_manual_run(tmp_path):
    save(tmp_path, "---\n".join([*specs_in("docs/harnesses.md"), *specs_in("docs/chains.md")]))
    code, results = apply(".", cwd=tmp_path)
    assert code == 0
    assert {result["kind"] for result in results} == {"Harness", "Chain"}


def test_the_tutorial_goes_as_it_says(tmp_path):
    env = git_environment() | {"PATH": f"{os.path.dirname(NYX_ORCH)}:{os.environ['PATH']}"}
    blocks = re.findall(r"([^\n]*)\n\n```(\w+)\n(.*?)```", PAGES["docs/tutorial.md"], re.DOTALL)
    for lead, kind, text in blocks:
        if kind not in ("sh", "console"):
            write(tmp_path, {re.search(r"(?i)save it as `(.*?)`", lead)[1]: text})
            continue
        for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE) or [(text, "")]:
            done = subprocess.run(command, shell=True, cwd=tmp_path, env=env, capture_output=True, text=True)
            pattern = ".*".join(re.escape(part.strip("\n")) for part in shown.split("..."))
            assert re.match(pattern, done.stdout, re.DOTALL), done.stdout + done.stderr
            assert done.returncode == {"FAIL": 1, "ERRO": 3}.get(shown[:4], 0), done.stderr
    assert (tmp_path / "security/app-12.undo.patch").exists()


def test_the_readme_shows_what_its_spec_prints(tmp_path):
    shutil.copytree(ROOT / "specs", tmp_path / "specs")
    (spec,) = specs_in("README.md")
    done = nyx("apply", save(tmp_path, spec).name, cwd=tmp_path)
    assert done.returncode == 0
    assert done.stdout.splitlines()[0] in PAGES["README.md"]


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", PAGES[page]):
        target = ((ROOT / page).parent / path).resolve() if path else ROOT / page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(str(target.relative_to(ROOT))), anchor


def test_every_page_command_flag_reason_and_key_is_described(tmp_path):
    everything = "".join(PAGES.values())
    definitions = json.loads(schema_text("spec"))["$defs"].values()
    keys = {key for each in definitions for key in each.get("then", each).get("properties", ())} - {"$schema"}
    flags = set(re.findall(r"--[a-z][a-z-]+", nyx("apply", "--help", cwd=tmp_path).stdout))
    assert [page for page in PAGES if page != "README.md" and page not in PAGES["README.md"]] == []
    assert [name for name in COMMANDS if f"`{name}" not in PAGES["docs/cli.md"]] == []
    for page in ("docs/verdicts.md", "docs/troubleshooting.md"):
        assert [reason for reason in Reason if f"`{reason}`" not in PAGES[page]] == []
    # As code, since most keys are everyday words too.
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", everything, re.DOTALL))
    assert sorted((keys | flags) - set(re.findall(r"[\w-]+", code))) == []
