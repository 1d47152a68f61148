"""Turn a folder into a disk image, without privileges. The host never reads one back."""

import os
import shutil
import subprocess
from collections.abc import Container, Iterator
from pathlib import Path

from nyx_orch.backends.contract import MIB
from nyx_orch.backends.errors import BackendUnavailable, WorkspaceError

_BLOCK = 4096
_INODE = 256
# No journal and no checksums: the image is thrown away, and each would slow the mount.
_FEATURES = "none,sparse_super,filetype,extent,flex_bg,large_file,dir_index,dir_nlink,uninit_bg,extra_isize"
# Often missing from the PATH of a user who is not root. Homebrew does not link e2fsprogs.
_ALSO_LOOK_IN = ("/usr/sbin", "/sbin", "/opt/homebrew/opt/e2fsprogs/sbin", "/usr/local/opt/e2fsprogs/sbin")


def find_mke2fs() -> str:
    found = shutil.which("mke2fs", path=os.pathsep.join((*os.get_exec_path(), *_ALSO_LOOK_IN)))
    if found is None:
        raise BackendUnavailable("mke2fs is not installed", "install the package e2fsprogs")
    return found


def make_image(tree: Path, image: Path, room: int = 0) -> None:
    """Write a sparse image of `tree` in which at least `room` bytes are free."""
    count, used = measure(tree)
    inodes = count + 64 + min(room // _BLOCK, 1 << 18)
    size = (int((used + inodes * _INODE + room) * 1.08) // MIB + 8) * MIB
    with image.open("wb") as file:
        file.truncate(size)
    options = ["-q", "-F", "-m0", f"-b{_BLOCK}", f"-I{_INODE}", f"-N{inodes}", f"-O{_FEATURES}"]
    done = subprocess.run(
        [find_mke2fs(), *options, "-Enodiscard,lazy_itable_init=1,no_copy_xattrs", "-d", tree, image],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if done.returncode:
        raise WorkspaceError(f"mke2fs could not make a disk for the guest: {done.stderr.strip()}")


def measure(tree: Path, left_out: Container[str] = ()) -> tuple[int, int]:
    """How many entries a tree has, and how many bytes they take on a disk."""
    blocks = [entry.stat(follow_symlinks=False).st_size // _BLOCK + 1 for entry in entries(tree, left_out)]
    return len(blocks), sum(blocks) * _BLOCK


def entries(tree: Path, left_out: Container[str] = ()) -> Iterator[os.DirEntry[str]]:
    pending = [str(tree)]
    while pending:
        for entry in list(os.scandir(pending.pop())):
            if entry.path in left_out:
                continue
            yield entry
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
