import gzip
import io
import lzma
import os
import struct
import subprocess
import tarfile
from pathlib import Path

import pytest

from nyx_orch.backends.errors import WorkspaceError
from nyx_orch.backends.view.unpack import resolve, unpack
from nyx_orch.backends.vm import ext4
from nyx_orch.backends.vm.build import kernel
from nyx_orch.backends.vm.build.tools import BuildError

ELF = b"\x7fELF" + bytes(100)


def archive(*members):
    """Each member is a name and its content, or a name, a tar type and a target."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for name, *rest in members:
            info = tarfile.TarInfo(name)
            if len(rest) == 1:
                info.size, info.mode = len(rest[0]), 0o4700
                tar.addfile(info, io.BytesIO(rest[0]))
            else:
                info.type, info.linkname = rest
                tar.addfile(info)
    return io.BytesIO(stream.getvalue())


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


def test_no_member_of_an_archive_leaves_the_root(root, tmp_path):
    canary = tmp_path / "canary"
    canary.write_text("untouched")
    unpack(
        archive(
            ("../canary", b"climbed"),
            ("absolute", tarfile.SYMTYPE, str(tmp_path)),
            ("absolute/canary", b"through an absolute link"),
            ("relative", tarfile.SYMTYPE, ".."),
            ("relative/canary", b"through a relative link"),
            ("file", tarfile.SYMTYPE, str(canary)),
            ("file", b"over a link"),
            ("hard", tarfile.LNKTYPE, "../canary"),
        ),
        root,
    )
    assert (canary.read_text(), canary.stat().st_nlink) == ("untouched", 1)
    assert (root / "canary").read_text() == "through a relative link"
    assert Path(f"{root}{canary}").read_text() == "through an absolute link"


def test_devices_and_set_id_bits_are_dropped(root):
    unpack(archive(("su", b"x"), ("disk", tarfile.BLKTYPE, "")), root)
    assert os.listdir(root) == ["su"]
    assert (root / "su").stat().st_mode & 0o7777 == 0o755


def test_a_package_keeps_the_links_of_a_merged_usr(root):
    (root / "usr/bin").mkdir(parents=True)
    (root / "bin").symlink_to("usr/bin")
    members = [("bin", tarfile.DIRTYPE, ""), ("bin/sh", b"sh"), ("usr/bin/sh", tarfile.SYMTYPE, "/bin/sh")]
    unpack(archive(*members), root)
    assert resolve(root, "/bin/sh") == root / "usr/bin/sh"
    assert (root / "usr/bin/sh").read_text() == "sh"


def test_a_circle_of_links_is_an_error(root):
    with pytest.raises(WorkspaceError, match="circle"):
        unpack(archive(("a", tarfile.SYMTYPE, "b/"), ("b", tarfile.SYMTYPE, "a/x"), ("a/file", b"")), root)


def test_what_is_no_archive_is_an_error(root):
    with pytest.raises(WorkspaceError, match="tar archive"):
        unpack(io.BytesIO(b"text"), root)


def bzimage(payload):
    header = bytearray(1024)
    header[0x1F1] = 1
    header[0x202:0x206] = b"HdrS"
    struct.pack_into("<II", header, 0x248, 16, len(payload))
    return bytes(header) + bytes(16) + payload + b"decompressor"


@pytest.mark.parametrize(
    "image",
    [ELF, bzimage(gzip.compress(ELF)), bzimage(lzma.compress(ELF) + b"size")],
    ids=["elf", "gzip", "xz"],
)
def test_a_kernel_is_unwrapped(image, tmp_path, monkeypatch):
    monkeypatch.setattr(kernel, "architecture", lambda: "x86_64")
    (tmp_path / "kernel").write_bytes(image)
    assert kernel.bootable(tmp_path / "kernel", tmp_path) == ELF


@pytest.mark.parametrize(
    "image",
    [b"", b"text", bzimage(b"\x1f\x8bbroken"), bzimage(b"")[:0x210], bzimage(gzip.compress(ELF)[:-9])],
    ids=["empty", "text", "damaged", "cut header", "cut payload"],
)
def test_what_is_no_kernel_is_an_error(image, tmp_path):
    (tmp_path / "kernel").write_bytes(image)
    with pytest.raises(BuildError, match="kernel"):
        kernel.bootable(tmp_path / "kernel", tmp_path)


def test_a_missing_decompressor_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "kernel").write_bytes(bzimage(b"\x28\xb5\x2f\xfd and more"))
    with pytest.raises(BuildError, match="zstd is not installed"):
        kernel.bootable(tmp_path / "kernel", tmp_path)


@pytest.mark.parametrize("room", [0, 1 << 20, 20 << 30])
def test_a_disk_is_sound_and_has_the_room(root, tmp_path, mke2fs, room):
    for number in range(1500):
        (root / f"{number:0200}").write_bytes(bytes(number * 7 % 9000) + b"x")
    ext4.make_image(root, tmp_path / "disk", room)
    tools = Path(mke2fs).parent
    subprocess.run([tools / "e2fsck", "-fn", tmp_path / "disk"], check=True, capture_output=True)
    facts = subprocess.check_output([tools / "dumpe2fs", "-h", tmp_path / "disk"], text=True)
    assert int(facts.partition("Free blocks:")[2].split()[0]) * 4096 >= room
