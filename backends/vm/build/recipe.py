"""From what the user asked for to a guest in its folder."""

import os
import platform
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

from nyx_orch.backends.host.folders import remove_tree, temporary_folder
from nyx_orch.backends.vm import ext4
from nyx_orch.backends.vm.build import apt, kernel, root
from nyx_orch.backends.vm.build.tools import BuildError
from nyx_orch.backends.vm.guest import (
    INITRD,
    KERNEL,
    MANIFEST,
    ROOT,
    Guest,
    agent_digest,
    architecture,
    file_digest,
)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """With no `image` and no `root`, the root comes from packages. With no `kernel`, so does that."""

    packages: tuple[str, ...] = ()
    image: str | None = None
    root: Path | None = None
    kernel: Path | None = None
    initrd: Path | None = None


def build(recipe: Recipe, folder: Path, say: Callable[[str], object]) -> Guest:
    ext4.find_mke2fs()
    work = Path(tempfile.mkdtemp(prefix="guest-", dir=temporary_folder()))
    # The child is not the builder, and must be able to read all that the build writes.
    umask = os.umask(0o022)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "build.lock"):
            return _build(recipe, folder, work, say)
    except OSError as error:
        raise BuildError(f"cannot build the guest: {error}") from error
    finally:
        os.umask(umask)
        remove_tree(work)


def _build(recipe: Recipe, folder: Path, work: Path, say: Callable[[str], object]) -> Guest:
    for name in ("made", "kernel", "root"):
        (work / name).mkdir()
    packages = None
    if not (recipe.image or recipe.root) or (apt.available() and not recipe.kernel):
        packages = apt.Apt(work / "apt")
    say("Making the root")
    source, search_path = _make_root(recipe, packages, work / "root")
    root.make_bootable(work / "root", search_path)
    say("Making the kernel")
    release = _make_kernel(recipe, packages, work)
    say("Writing the disk image")
    ext4.make_image(work / "root", work / "made" / ROOT)
    guest = Guest(
        folder=folder,
        source=source,
        built=datetime.now(UTC).isoformat(timespec="seconds"),
        architecture=architecture(),
        kernel=release,
        search_path=search_path,
        agent=agent_digest(),
        files={file.name: file_digest(file) for file in sorted((work / "made").iterdir())},
    )
    (work / "made" / MANIFEST).write_text(guest.manifest())
    _install(work / "made", folder)
    return guest


def _make_root(recipe: Recipe, packages: apt.Apt | None, tree: Path) -> tuple[str, str]:
    if recipe.image:
        return f"the image {recipe.image}", root.from_image(recipe.image, tree)
    if recipe.root:
        return str(recipe.root.resolve()), root.from_tree(recipe.root, tree)
    assert packages is not None
    source = f"the packages of {platform.freedesktop_os_release()['PRETTY_NAME']}"
    extra = f", with {', '.join(recipe.packages)}" if recipe.packages else ""
    return source + extra, root.from_packages(packages, recipe.packages, tree)


def _make_kernel(recipe: Recipe, packages: apt.Apt | None, work: Path) -> str:
    if recipe.kernel:
        (work / "made" / KERNEL).write_bytes(kernel.bootable(recipe.kernel, work / "kernel"))
        if recipe.initrd:
            shutil.copyfile(recipe.initrd, work / "made" / INITRD)
        return str(recipe.kernel.resolve())
    if packages is None:
        return ""
    release, image, initrd = kernel.from_packages(packages, work / "kernel")
    (work / "made" / KERNEL).write_bytes(image)
    (work / "made" / INITRD).write_bytes(initrd)
    return release


def _install(made: Path, folder: Path) -> None:
    """Copy first and rename afterwards: a full disk spoils no guest, and running VMs keep their files."""
    names = (KERNEL, INITRD, ROOT, MANIFEST)
    try:
        for file in list(made.iterdir()):
            shutil.move(file, folder / f"{file.name}.new")
        (folder / MANIFEST).unlink(missing_ok=True)
        for name in names:
            if (folder / f"{name}.new").exists():
                (folder / f"{name}.new").replace(folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
    finally:
        for name in names:
            (folder / f"{name}.new").unlink(missing_ok=True)
