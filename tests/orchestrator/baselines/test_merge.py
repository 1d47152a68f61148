"""Patches and merges, on random texts."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nyx_orch.orchestrator.baselines.edits import File, as_patch
from nyx_orch.orchestrator.baselines.merge import merged, patched
from nyx_orch.orchestrator.baselines.undo import Undo
from nyx_orch.orchestrator.spec.baseline import UndoPatch
from nyx_orch.orchestrator.spec.parse.unified_diff import PatchError, parse_patch

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)
# They repeat, and look like a patch's own lines.
LINES = ["a", "b", "", " ", "  a", "-- a", "++ b", "--", "- ", "@@ -1 +1 @@", "\\ x", "diff --git a b", "é\f"]
texts = st.builds(
    lambda lines, end: "\n".join(lines) + end,
    st.lists(st.sampled_from(LINES), max_size=14),
    st.sampled_from(["", "\n"]),
)
files = st.none() | st.builds(File, texts.map(str.encode), st.sampled_from([0o100644, 0o100755]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("tree").resolve()


@seeded
@given(files, files, st.sampled_from(["app.py", "two words.py", "é.py", "b", 'a"b', "tab\there"]))
def test_a_written_patch_gives_the_same_files_when_it_is_read(folder, today, undone, name):
    path = Path(folder, name)
    path.unlink(missing_ok=True)
    if today:
        path.write_bytes(today.data)
        path.chmod(today.mode & 0o777)
    if today != undone:
        undo = Undo(bool, bool, folder)
        undo.add_patch(UndoPatch(folder, tuple(parse_patch(as_patch({path: undone}, folder)))))
        assert (undo.edits, undo.missed) == ({path: undone}, [])


@seeded
@given(st.lists(st.sampled_from([*LINES, "--- a/x", "+++ b/x", "--- /dev/null", "-a", "+b", "rename to"])))
def test_any_text_is_a_patch_or_a_patch_error(lines):
    try:
        patches = parse_patch("\n".join(lines))
    except PatchError as error:
        assert error.line <= len(lines)
        return
    for patch in patches:
        assert patch.old_path or patch.new_path
        patched("a\nb\n", patch.hunks)


@seeded
@given(texts, texts)
def test_with_no_later_change_a_merge_is_exact(base, wanted):
    assert merged(base, wanted, base) == (wanted, [])


@st.composite
def changed(draw, words, mark):
    """Words are added, replaced and taken away. Each new one is unique, and starts with the mark."""
    words = list(words)
    for number in range(draw(st.integers(1, 4))):
        at, count = draw(st.integers(0, len(words))), draw(st.integers(0, 3))
        words[at : at + count] = draw(st.sampled_from([[], [f"{mark}{number} "], [f"{mark}{number}\n"]]))
    return words


@seeded
@given(st.data())
def test_a_merge_never_rolls_back_a_later_change(data):
    before = [f"w{number}" + " \n"[number % 3 == 2] for number in range(24)]
    after = data.draw(changed(before, "fix"))
    today = data.draw(changed(after, "later"))
    undone, _ = merged(*("".join(words) for words in (after, before, today)))
    was, fixed, now = ({word.strip() for word in words} for words in (before, after, today))
    result = undone.split()
    assert now - (fixed - was) <= set(result)
    assert not (was & fixed) - now & set(result)
    assert len(result) == len(set(result))


def test_a_guard_that_is_gone_is_not_mistaken_for_its_twin():
    view, edit = "def view(path):\n    check(path)\n    show(path)\n", "def edit(path):\n{}    save(path)\n"
    today = view + "def change(name, text):\n    store[name] = text\n"
    undone, missed = merged(view + edit.format("    check(path)\n"), view + edit.format(""), today)
    assert (undone, len(missed)) == (today, 1)


def test_a_line_that_is_back_already_is_not_added_again():
    before = "def read(name):\n    name = unquote(name)\n    return open(name)\n"
    assert merged("def read(name):\n    return open(name)\n", before, before) == (before, [])
