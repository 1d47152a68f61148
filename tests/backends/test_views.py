import os
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from nyx_orch.backends.host.folders import remove_tree, temporary_folder
from nyx_orch.backends.view import copying, safe_files


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/file").write_text("canary")
    yield tmp_path / "outside"
    assert [(path.name, path.read_text()) for path in (tmp_path / "outside").iterdir()] == [
        ("file", "canary")
    ]


@pytest.fixture
def root(tmp_path, outside):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/folder-link").symlink_to(outside)
    (tmp_path / "root/file-link").symlink_to(outside / "file")
    handle = safe_files.open_root(tmp_path / "root")
    yield handle
    os.close(handle)


@pytest.mark.parametrize("path", ["folder-link/file", "file-link"])
def test_no_link_is_followed(root, path):
    with suppress(safe_files.Unreadable):
        assert safe_files.read_evidence(root, path, 100) is None
    safe_files.write_file(root, path, b"laid in")
    assert safe_files.read_evidence(root, path, 4)[:2] == (b"laid", True)


@pytest.mark.parametrize("path", ["folder-link/file", "folder-link", "file-link", "absent/too"])
def test_removing_follows_no_link(root, path):
    safe_files.remove(root, path)
    with suppress(safe_files.Unreadable):
        assert safe_files.read_evidence(root, path, 100) is None


@pytest.mark.parametrize("path", ["../outside/file", "/file"])
def test_a_path_cannot_leave(root, path):
    with pytest.raises(OSError, match="leaves"):
        safe_files.write_file(root, path, b"")


def test_a_copy_keeps_links_modes_and_times_and_leaves_out_special_files(tmp_path, outside):
    source = tmp_path / "source"
    source.mkdir()
    (source / "link").symlink_to(outside)
    os.mkfifo(source / "fifo")
    (source / "tool").write_text("text")
    (source / "tool").chmod(0o4750)
    os.utime(source / "tool", (5, 7))
    copying.copy_tree(source, tmp_path / "copy")
    assert sorted(os.listdir(tmp_path / "copy")) == ["link", "tool"]
    assert (tmp_path / "copy/link").readlink() == outside
    info = (tmp_path / "copy/tool").stat()
    assert (info.st_mode & 0o7777, info.st_mtime) == (0o750, 7)


def test_a_view_never_holds_our_own_temporary_folder(tmp_path, monkeypatch):
    ours = Path(tempfile.mkdtemp(dir=tmp_path))
    monkeypatch.setattr(copying, temporary_folder.__name__, lambda: ours)
    copying.copy_tree(tmp_path, ours / "view")
    assert os.listdir(ours / "view") == []


def test_a_tree_deeper_than_any_path_is_removed(tmp_path):
    folder = safe_files.open_root(tmp_path)
    safe_files.write_file(folder, "/".join(["top", *["d" * 50] * 200, "file"]), b"")
    os.close(folder)
    remove_tree(tmp_path / "top")
    assert os.listdir(tmp_path) == []
