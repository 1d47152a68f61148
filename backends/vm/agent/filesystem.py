"""The child's file system: the guest's root, read-only, with the data disk's folders laid in."""

from __future__ import annotations

import errno
import os
import stat

from nyx_orch.backends.vm.agent import linux

# As the child sees them.
VIEW, SCRATCH = "/nyx/view", "/nyx/scratch"

ROOT = "/run/root"
DATA = "/run/data"
_DATA_DISK = "/dev/vdb"
_SAFE = linux.NO_SETUID | linux.NO_DEVICES
_DEVICES = {"null": 3, "zero": 5, "full": 7, "random": 8, "urandom": 9}
_DEVICE_LINKS = {"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"}


def mount_system() -> None:
    for kind, target in (("devtmpfs", "/dev"), ("proc", "/proc"), ("sysfs", "/sys"), ("tmpfs", "/run")):
        try:
            linux.mount(kind, target, kind)
        except OSError as error:
            # libkrun's own init has mounted some.
            if error.errno != errno.EBUSY:
                raise


def assemble(grants: list[bytes], locked: list[bytes], disk: int | None) -> list[str]:
    """Make `ROOT`, and return a sentence for each grant that has no place in it.

    The nth grant is on the data disk as grants/n. `locked` are files there that the host's user
    could not read, so the child may not.
    """
    for folder in (ROOT, DATA):
        os.mkdir(folder)
    linux.mount(_DATA_DISK, DATA, "ext4", _SAFE | linux.NO_ATIME, "nobarrier,noinit_itable")
    for path in locked:
        os.chmod(f"{DATA}/{os.fsdecode(path)}", 0)
    if grants:
        # They need mount points, which the read-only root cannot take.
        for folder in ("/run/upper", "/run/work"):
            os.mkdir(folder)
        linux.mount("overlay", ROOT, "overlay", _SAFE, "lowerdir=/,upperdir=/run/upper,workdir=/run/work")
    else:
        linux.bind("/", ROOT)
    linux.bind(f"{DATA}/nyx", f"{ROOT}/nyx")
    linux.bind(f"{DATA}/tmp", f"{ROOT}/tmp")
    linux.mount("proc", f"{ROOT}/proc", "proc", _SAFE, "hidepid=2")
    _make_devices(f"{ROOT}/dev")
    refusals = [_grant(f"{DATA}/grants/{n}", os.fsdecode(path)) for n, path in enumerate(grants)]
    linux.seal(ROOT)
    if disk is not None:
        _leave_free(disk)
    return [refusal for refusal in refusals if refusal]


def _make_devices(folder: str) -> None:
    """No disk, no console and no channel to the host."""
    linux.mount("tmpfs", folder, "tmpfs", linux.NO_SETUID, "mode=755")
    for name, minor in _DEVICES.items():
        os.mknod(f"{folder}/{name}", stat.S_IFCHR, os.makedev(1, minor))
        os.chmod(f"{folder}/{name}", 0o666)
    for name, descriptor in _DEVICE_LINKS.items():
        os.symlink(f"/proc/self/fd{descriptor}", f"{folder}/{name}")
    os.mkdir(f"{folder}/shm")
    linux.bind(f"{DATA}/shm", f"{folder}/shm")


def _grant(source: str, path: str) -> str:
    target = ROOT + path
    try:
        if os.path.realpath(target) != target or (os.path.isdir(target) and os.listdir(target)):
            return f"{path} cannot be read: it would cover files of the guest's own"
        if os.path.isdir(source):
            os.makedirs(target, exist_ok=True)
        else:
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.close(os.open(target, os.O_CREAT))
        linux.bind(source, target)
    except OSError as error:
        return f"{path} cannot be read: it has no place in the guest ({error.strerror})"
    linux.seal(target)
    return ""


def _leave_free(size: int) -> None:
    """The host makes the disk too big, since it cannot foresee the overhead. Take up the excess."""
    space = os.statvfs(DATA)
    excess = space.f_bavail * space.f_frsize - size
    if excess > 0:
        ballast = os.open(f"{DATA}/ballast", os.O_CREAT | os.O_WRONLY, 0)
        os.posix_fallocate(ballast, 0, excess)
        os.close(ballast)
