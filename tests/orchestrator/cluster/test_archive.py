import io
import os
import shutil
import tarfile
import threading

import pytest

from nyx_orch.orchestrator.cluster.archive import BadArchive, digest_of, pack, unpack
from support.command import write


def packed(tree, *paths):
    archive = tree.with_suffix(".tar.gz")
    pack(tree, paths or [tree], (), archive, threading.Event())
    return archive


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_a_tree_arrives_as_a_view_would_hold_it(tmp_path):
    tree, odd = tmp_path / "tree", os.fsdecode(b"caf\xe9 " + b"x" * 200)
    write(tree, {"run": "#!", "a/b": "b", "a-b": "", odd: "odd", "a/.git/config": "", ".nyx-orch/run": ""})
    (tree / "run").chmod(0o4755)
    os.utime(tree / "run", (1000, 1000))
    (tree / "empty").mkdir()
    write(tmp_path, {"outside": "canary"})
    (tree / "link").symlink_to("../outside")
    os.mkfifo(tree / "fifo")

    unpack(packed(tree), copy := tmp_path / "copy")
    assert names(copy) == ["a", "a-b", "a/b", odd, "empty", "link", "run"]
    assert ((copy / "run").stat().st_mode & 0o7777, (copy / "run").stat().st_mtime) == (0o755, 1000)
    assert os.readlink(copy / "link") == "../outside"
    assert (copy / odd).read_text() == "odd"


def test_parts_of_a_tree_keep_their_places_and_bring_nothing_else(tmp_path):
    write(tree := tmp_path / "tree", {"a/b/c": "", "a/other": "", "d/e": "", "d/other": ""})
    unpack(packed(tree, tree / "a/b", tree / "d/e", tree / "missing"), tmp_path / "copy")
    assert names(tmp_path / "copy") == ["a", "a/b", "a/b/c", "d", "d/e"]


@pytest.mark.parametrize(
    ("change", "is_same"),
    [
        (lambda file: os.utime(file, (1, 1)), True),
        (lambda file: file.write_text("two"), False),
        (lambda file: file.chmod(0o755), False),
        (lambda file: file.rename(file.with_name("other")), False),
    ],
)
def test_the_digest_follows_the_content_and_not_the_place_or_time(tmp_path, change, is_same):
    write(tmp_path, {"one/file": "one"})
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    change(tmp_path / "two/file")
    assert (digest_of(packed(tmp_path / "one")) == digest_of(packed(tmp_path / "two"))) == is_same


@pytest.mark.parametrize(
    "members",
    [
        [("../outside/new", tarfile.REGTYPE, "")],
        [("{outside}/new", tarfile.REGTYPE, "")],
        [("..", tarfile.DIRTYPE, ""), ("../outside/new", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "../outside"), ("link/new", tarfile.REGTYPE, "")],
        [("link", tarfile.SYMTYPE, "../outside"), ("link", tarfile.DIRTYPE, "")],
        [("link", tarfile.SYMTYPE, "../outside/canary"), ("link", tarfile.REGTYPE, "")],
        [("hard", tarfile.LNKTYPE, "../outside/canary")],
        [("device", tarfile.CHRTYPE, "")],
    ],
)
def test_no_entry_leads_out_of_the_tree(tmp_path, members):
    write(tmp_path, {"outside/canary": "whole"})
    with tarfile.open(tmp_path / "bad.tar.gz", "w:gz") as tar:
        for name, kind, target in members:
            member = tarfile.TarInfo(name.format(outside=tmp_path / "outside"))
            member.type, member.linkname = kind, target
            tar.addfile(member, io.BytesIO())
    with pytest.raises((BadArchive, FileExistsError)):
        unpack(tmp_path / "bad.tar.gz", tmp_path / "copy")
    assert names(tmp_path / "outside") == ["canary"]
    assert (tmp_path / "outside/canary").read_text() == "whole"


def test_an_archive_that_was_cut_short_is_damaged(tmp_path):
    write(tmp_path, {"tree/file": os.urandom(20_000).hex()})
    archive = packed(tmp_path / "tree")
    archive.write_bytes(archive.read_bytes()[:5000])
    with pytest.raises(BadArchive, match="damaged"):
        digest_of(archive)
