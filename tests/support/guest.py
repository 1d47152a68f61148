"""The guest that the VM tests boot. It is built once, and kept under build/."""

import functools
import hashlib
import os

from filelock import FileLock

from nyx_orch.backends.errors import BackendUnavailable
from nyx_orch.backends.vm import ext4
from nyx_orch.backends.vm.build import apt
from nyx_orch.backends.vm.guest import agent_digest, find_guest
from nyx_orch.backends.vm.qemu import find_qemu
from support.command import ROOT, nyx
from support.host import lacking

FOLDER = ROOT / "build" / "guest"
_RECIPE = ("vm/build/*.py", "vm/ext4.py", "vm/guest.py", "view/unpack.py")


def ensure_guest():
    """Return the guest, and point this process and its children at it."""
    try:
        find_qemu()
        ext4.find_mke2fs()
    except BackendUnavailable as lack:
        lacking(lack.reason)
    if not apt.available():
        lacking("apt-get, from whose sources the guest is built")
    os.environ["NYX_ORCH_GUEST"] = str(FOLDER)
    return _built()


@functools.cache
def _built():
    sources = [file for part in _RECIPE for file in sorted(ROOT.glob(f"backends/{part}"))]
    recipe = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest() + agent_digest()
    stamp = FOLDER / "recipe"
    FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(FOLDER / "tests.lock"):
        if not stamp.exists() or stamp.read_text() != recipe:
            done = nyx("vm", "build", cwd=ROOT, timeout=540)
            assert done.returncode == 0, done.stderr
            stamp.write_text(recipe)
        return find_guest(FOLDER)
