"""The docs say what the product does."""

import json
import re
import shutil

import pytest

from nyx_orch.orchestrator.cli.main import COMMANDS
from nyx_orch.orchestrator.results import Reason
from nyx_orch.orchestrator.spec.parse.schema import schema_text
from support.command import ROOT, apply, nyx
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
    save(tmp_path, "---\n".join(specs_in("docs/specs.md")))
    code, results = apply(".", cwd=tmp_path)
    assert (code, [result["verdict"] for result in results]) == (0, ["confirmed", "confirmed"])


def test_the_readme_shows_what_its_spec_prints(tmp_path):
    shutil.copytree(ROOT / "specs/path-traversal", tmp_path, dirs_exist_ok=True)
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
    assert [reason for reason in Reason if f"`{reason}`" not in PAGES["docs/verdicts.md"]] == []
    assert [word for word in keys | flags if word not in everything] == []
