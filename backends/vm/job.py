"""Turn a run's options into the agent's job and the data disk. No folder of the host is ever shared."""

import os
import shutil
import stat
from pathlib import Path

from nyx_orch.backends.agent.child import job_for
from nyx_orch.backends.agent.wire import Frame, order
from nyx_orch.backends.contract import DEFAULT_DISK, DEFAULT_PIDS, MIB, Layout, RunOptions
from nyx_orch.backends.host.folders import remove_tree, temporary_folder
from nyx_orch.backends.view.furnishing import HOME
from nyx_orch.backends.view.roots import make_view
from nyx_orch.backends.vm import ext4
from nyx_orch.backends.vm.agent.filesystem import SCRATCH, VIEW
from nyx_orch.backends.vm.guest import Guest, childs_identity

LAYOUT = Layout(view=VIEW, scratch=SCRATCH)

DEFAULT_MEMORY = 1024 * MIB

_MAX_GRANT = 2048 * MIB
_THE_GUESTS_OWN = ("/dev", "/proc", "/sys", "/nyx")


def prepare(options: RunOptions, guest: Guest, disk: Path) -> tuple[Frame, list[str]]:
    """Write the data disk. Return the job, and a sentence for each grant that cannot be given."""
    tree = disk.with_name("tree")
    uid, gid = childs_identity()
    for folder in ("", "tmp", "shm", "grants"):
        (tree / folder).mkdir()
    make_view(options, LAYOUT, Path(f"{tree}{LAYOUT.view}"), Path(f"{tree}{LAYOUT.scratch}")).close()
    grants, refusals = _stage_grants(options, tree / "grants")
    refusals += [
        f"{path} cannot be written: a VM shares no folder with the host" for path in options.allow_write
    ]
    locked = _hand_over(tree, uid)
    ext4.make_image(tree, disk, room=(options.disk or DEFAULT_DISK) + len(options.stdin))
    remove_tree(tree)
    env = {
        "PATH": guest.search_path,
        "HOME": f"{LAYOUT.scratch}/{HOME}",
        "TMPDIR": "/tmp",
        "LANG": "C.UTF-8",
    }
    setup = {
        "identity": (uid, gid),
        "grants": [os.fsencode(path) for path in grants],
        "locked": locked,
        "limits": {"memory": options.memory or DEFAULT_MEMORY, "pids": options.pids or DEFAULT_PIDS},
        "disk": options.disk and options.disk + len(options.stdin),
    }
    return order(job_for(options, LAYOUT, env), setup), refusals


def _stage_grants(options: RunOptions, folder: Path) -> tuple[list[Path], list[str]]:
    granted: list[Path] = []
    refusals = []
    for path in sorted({Path(os.path.abspath(path)) for path in options.allow_read}):
        if any(_is_part_of(path, wider) for wider in granted):
            continue
        copy = folder / str(len(granted))
        if why := _copy_grant(path, copy, set(map(str, options.withheld))):
            refusals.append(f"{path} cannot be read: {why}")
            remove_tree(copy)
        else:
            granted.append(path)
    return granted, refusals


def _is_part_of(path: Path, wider: Path) -> bool:
    """Whether a copy of `wider` holds it. The copy keeps links, but not what they lead to."""
    if not (path.is_relative_to(wider) and os.path.exists(path)):
        return False
    return path.resolve() == wider.resolve() / path.relative_to(wider)


def _copy_grant(path: Path, copy: Path, withheld: set[str]) -> str:
    """Empty if it was copied, and else why not."""

    def withheld_in(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if os.path.join(folder, name) in withheld]

    try:
        if any(path.is_relative_to(own) for own in _THE_GUESTS_OWN):
            return "the guest has its own"
        real = path.resolve(strict=True)
        if any(str(part) in withheld for part in (real, *real.parents)):
            return "it is private, and needs --allow-path"
        if temporary_folder().is_relative_to(real):
            return "it holds nyx-orch's own temporary folder"
        if not (real.is_dir() or real.is_file()):
            return "only files and folders can be copied into a VM"
        if (ext4.measure(real, withheld)[1] if real.is_dir() else real.stat().st_size) > _MAX_GRANT:
            return f"it is over {_MAX_GRANT // MIB} MiB, and a VM gets a copy"
        if real.is_dir():
            shutil.copytree(
                str(real), copy, symlinks=True, ignore=withheld_in, copy_function=_copy_if_regular
            )
        else:
            _copy_if_regular(str(real), str(copy))
    except (OSError, RuntimeError) as error:
        return getattr(error, "strerror", None) or "it cannot be copied whole"
    return ""


def _copy_if_regular(source: str, target: str) -> None:
    if os.path.isfile(source):
        shutil.copy2(source, target)


def _hand_over(tree: Path, uid: int) -> list[bytes]:
    """Give all to the child. Return the files that nobody may read: mke2fs must, so the agent locks them."""
    locked = []
    for entry in ext4.entries(tree):
        if uid != os.getuid():
            os.lchown(entry.path, uid, uid)
        elif entry.is_file(follow_symlinks=False) and not entry.stat().st_mode & stat.S_IRUSR:
            os.chmod(entry.path, stat.S_IRUSR)
            locked.append(os.fsencode(os.path.relpath(entry.path, tree)))
    return locked
