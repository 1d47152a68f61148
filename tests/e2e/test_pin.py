"""`nyx-orch pin` writes an undo down."""

import codecs

import pytest

from nyx_orch.orchestrator.spec.rewrite import with_baseline
from support.command import apply, nyx
from support.history import FIXED, VULNERABLE, harness
from support.proofs import fixed_repo, proved
from support.specs import PLAIN, load

LINE = "baseline: {undo: {patch: traversal.undo.patch}}"


def changed_files(repo, before):
    now = repo.state()
    return {path.name for path in {*now, *before} if now.get(path) != before.get(path)}


def test_it_writes_only_the_hunk_that_matters_and_that_needs_no_history(tmp_path):
    repo = fixed_repo(tmp_path / "repo", {"NEWS": "old\n"}, {"app.py": FIXED, "NEWS": "new\n"})
    repo.commit({"spec.yaml": (spec := harness("baseline: {git: v1}  # with the bug"))})
    before = repo.state()

    done = nyx("pin", "spec.yaml", cwd=repo.path)
    assert (done.returncode, changed_files(repo, before)) == (0, {"traversal.undo.patch"})
    assert LINE in done.stdout
    patch = (repo.path / "traversal.undo.patch").read_text()
    assert (patch.count("\n@@"), "NEWS" in patch, repo.fix[:7] in patch) == (1, False, True)
    repo.git("apply", "--check", "traversal.undo.patch")

    assert nyx("pin", "--write", "spec.yaml", cwd=repo.path).returncode == 0
    assert changed_files(repo, before) == {"traversal.undo.patch", "spec.yaml"}
    assert (repo.path / "spec.yaml").read_text() == spec.replace("baseline: {git: v1}", LINE)

    repo.commit()
    code, [result] = apply("spec.yaml", cwd=repo.clone(tmp_path / "clone", "--depth=1").path)
    assert (code, proved(result)) == (0, "fixed undo")


@pytest.mark.parametrize(
    ("today", "code", "said"),
    [
        ({"app.py": VULNERABLE}, 1, "no fix to undo"),
        ({"app/__init__.py": "def read(name):\n    return 'March'\n"}, 3, "\n  app.py\n"),
        ({"traversal.undo.patch": "Somebody's own.\n"}, 3, "did not write it"),
    ],
    ids=["open", "blind", "in-the-way"],
)
def test_it_writes_nothing_unless_it_succeeds(tmp_path, today, code, said):
    repo = fixed_repo(tmp_path)
    repo.commit(today | {"spec.yaml": harness("baseline: {undo: {commit: fix}}")})
    before = repo.state()
    done = nyx("pin", "--write", "spec.yaml", cwd=repo.path)
    assert (done.returncode, changed_files(repo, before)) == (code, set())
    assert said in done.stdout


def test_a_base_is_never_written_and_never_goes_back(tmp_path):
    head = "apiVersion: nyx-orch/v1\nkind: Base\n"
    repo = fixed_repo(
        tmp_path, {"base.yaml": head}, {"app.py": FIXED, "base.yaml": head + "baseline: {git: v1}\n"}
    )
    repo.commit({"spec.yaml": harness().replace("expect: not_confirmed", "extends: base.yaml")})
    before = repo.state()
    done = nyx("pin", "--write", "spec.yaml", cwd=repo.path)
    assert (done.returncode, changed_files(repo, before)) == (3, {"traversal.undo.patch"})
    assert "comes from base.yaml" in done.stdout and LINE in done.stdout
    _, [result] = apply("spec.yaml", cwd=repo.path)
    assert "app.py" in result["undone"]["text"] and "base.yaml" not in result["undone"]["text"]

    repo.commit({"base.yaml": head})
    assert nyx("pin", "--write", "--from", "v1", "spec.yaml", cwd=repo.path).returncode == 0
    assert proved(apply("spec.yaml", cwd=repo.path)[1][0]) == "fixed undo"


UNDO = "undo: {patch: one.undo.patch}"
LAYOUTS = {
    "flow": ("baseline: {git: v1}  # né\n", f"baseline: {{{UNDO}}}  # né\n"),
    "block": (
        "baseline:\n  # né\n  git: v1  # old\n\n# end\n",
        f"baseline:\n  # né\n  {UNDO}  # old\n\n# end\n",
    ),
    "list": ("baseline:\n  undo:\n    - commit: a\n    - commit: b\n# end", f"baseline:\n  {UNDO}\n# end"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_writing_keeps_comments_layout_and_encoding(tmp_path, layout, line_end, mark, encoding):
    first = "# 😀\n" + PLAIN.replace("one", "zero") + "baseline: {git: v0}\n---\n"
    before, after = (
        mark + (first + PLAIN + text).replace("\n", line_end).encode(encoding) for text in LAYOUTS[layout]
    )
    document = load(tmp_path, before).cases[1].document
    assert with_baseline(before, document, {"undo": {"patch": "one.undo.patch"}}) == after
