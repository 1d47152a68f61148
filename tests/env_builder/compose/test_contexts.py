"""Which files of a context are copied, and how a Dockerfile is rewritten."""

import pytest

from nyx_orch.env_builder.compose.images.contexts import Context
from nyx_orch.env_builder.compose.images.dockerfile import with_labels
from support.command import write

FILES = {"a.py", "a.log", "big/x", "big/keep/y", "src/big/z", "src/b.log"}


@pytest.mark.parametrize(
    ("rules", "left_out"),
    [
        ("", set()),
        ("\ufeff/big/\r\n# a.py\r\n*.log", {"big/x", "big/keep/y", "a.log"}),
        ("**/big\n**/*.log", FILES - {"a.py"}),
        ("big\n!big/keep", {"big/x"}),
        ("!big/keep\nbig", {"big/x", "big/keep/y"}),
        ("*\n! ./src/*.log", FILES - {"src/b.log"}),
        # In doubt the builder decides.
        ("*\n!**/y", set()),
        ("[a-c]ig", set()),
    ],
)
def test_only_what_is_surely_ignored_is_not_copied(tmp_path, rules, left_out):
    write(tmp_path / "in", dict.fromkeys(FILES, ""))
    (tmp_path / "in/.dockerignore").write_text(rules, newline="")
    Context(tmp_path / "in", ()).copy_to(tmp_path / "out")
    assert {name for name in FILES if not (tmp_path / "out" / name).exists()} == left_out


def test_a_copy_keeps_modes_and_links(tmp_path):
    write(tmp_path, {"in/key": ""})
    (tmp_path / "in/key").chmod(0o400)
    (tmp_path / "in/link").symlink_to("/etc")
    Context(tmp_path / "in", ()).copy_to(tmp_path / "out")
    assert (tmp_path / "out/key").stat().st_mode & 0o777 == 0o400 and (tmp_path / "out/link").is_symlink()


@pytest.mark.parametrize(
    "text",
    [
        "# syntax=x\nARG A\nfrom a AS b@\nRUN x\n  FROM c@",
        "FROM \\\n  # why\n\n  a@\nRUN echo \\\n  FROM b\n# FROM c \\\nFROM d@\n",
        "FROM a\nRUN python3 <<END\nfrom b import c\nEND",
    ],
)
def test_each_stage_is_labelled_at_its_start(text):
    assert with_labels(text.replace("@", ""), {"k": "$v"}) == text.replace("@", '\nLABEL k="\\$v"')
