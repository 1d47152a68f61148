"""Limits, by measuring the whole tree many times a second.

A limit that only the kernel enforces is an error that the child may swallow, and then nobody
knows. So the supervisor draws the line, ends the run that crosses it, and says so. Where the kernel
has a wall to offer, it stands a little behind that line.
"""

import os
import stat
import time

from nyx_orch.backends.birdcage.kernel.libc import list_folder, read_small
from nyx_orch.backends.birdcage.kernel.processes import ProcessTree
from nyx_orch.backends.birdcage.wire import SHARED_MEMORY, Plan
from nyx_orch.backends.view import safe_files

INTERVAL = 0.02
DISK_SLACK = 64 * 1024 * 1024
PIDS_SLACK = 64
MAX_NEW_FILES = 250_000

_BLOCK = 512
# The coarse clock that stamps files may lag this far behind.
_CLOCK_LAG_NS = 10_000_000


class LimitWatch:
    def __init__(self, plan: Plan, tree: ProcessTree) -> None:
        self._plan = plan
        self._tree = tree
        self._box = plan.box
        self._began_ns = time.time_ns() - _CLOCK_LAG_NS
        self._space = self._space_at_start = os.statvfs(self._box)
        self._copied = _written(self._box, self._began_ns)[0] if plan.stage and plan.small else 0
        self._headroom = plan.disk
        self._next_audit = time.monotonic() + 0.25
        self.reached: set[str] = set()
        # Whether a process was running, or ready to, at the last sample.
        self.is_busy = True

    def sample(self) -> None:
        members = self._tree.members()
        self._sample_processes(members)
        self._check_room()
        if time.monotonic() >= self._next_audit or self._space_is_short():
            self._audit_disk(members)

    def note_peak(self, resident_kib: int) -> None:
        """The kernel's record for an ended process catches a spike between two samples.

        The first process began as a fork of the supervisor, fixtures and all, so that much proves nothing.
        """
        peak = resident_kib * 1024
        if peak > self._plan.memory and peak > _kib(read_small("/proc/self/status"), b"VmRSS"):
            self.reached.add("memory")

    def finish(self) -> None:
        self._check_room()
        if self._plan.small or not self._plan.stage or self._space_is_short():
            self._audit_disk([])

    def _check_room(self) -> None:
        """The host's disk may be full before the limit is reached."""
        if safe_files.is_full(self._box):
            self.reached.add("disk")

    def _sample_processes(self, members: list[int]) -> None:
        tasks = memory = 0
        self.is_busy = False
        for pid in members:
            status = _status(pid)
            self.is_busy |= b"\nState:\tR" in status
            tasks += _field(status, b"Threads")
            memory += _kib(status, b"RssAnon", b"RssShmem", b"VmSwap")
            if tasks > self._plan.pids:
                self.reached.add("pids")
                return
            table_is_large = _field(status, b"FDSize") >= self._plan.open_files
            # The last one often comes and goes, so one short of the limit counts as reaching it.
            if table_is_large and len(list_folder(f"/proc/{pid}/fd")) >= self._plan.open_files - 1:
                self.reached.add("open_files")
        if memory > self._plan.memory and sum(map(_fair_share, members)) > self._plan.memory:
            self.reached.add("memory")

    def _space_is_short(self) -> bool:
        """A cheap hint. On a shared filesystem, someone else may have taken the space."""
        now = os.statvfs(self._box)
        taken = (self._space.f_bfree - now.f_bfree) * now.f_frsize
        return taken > self._headroom or self._space.f_ffree - now.f_ffree > MAX_NEW_FILES

    def _audit_disk(self, members: list[int]) -> None:
        began = time.process_time()
        space = os.statvfs(self._box)
        if self._plan.stage:
            size, files, is_whole = _written(
                self._box, self._began_ns, skip=self._plan.view if self._plan.lower else ""
            )
            size += _unnamed(members, elsewhere_than=None) - self._copied
            if not is_whole:
                size = max(size, (self._space_at_start.f_bfree - space.f_bfree) * space.f_frsize)
            self._space, self._headroom = space, self._plan.disk - size
        else:
            size = (self._space.f_bfree - space.f_bfree) * space.f_frsize
            size += _unnamed(members, elsewhere_than=os.path.dirname(self._plan.view))
            files = self._space.f_ffree - space.f_ffree
        if self._plan.is_warm():
            shared = os.statvfs(SHARED_MEMORY)
            size += (shared.f_blocks - shared.f_bfree) * shared.f_frsize
            files += shared.f_files - shared.f_ffree
        if size > self._plan.disk or files > MAX_NEW_FILES:
            self.reached.add("disk")
        self._next_audit = time.monotonic() + max(0.25, 20 * (time.process_time() - began))


def _status(pid: int) -> bytes:
    status = read_small(f"/proc/{pid}/status")
    if b"\nRssAnon:" not in status and _field(status, b"Threads") > 1:
        # The first thread has ended, and only the others still show the memory.
        for thread in list_folder(f"/proc/{pid}/task")[-1:]:
            return read_small(f"/proc/{pid}/task/{thread}/status")
    return status


def _field(text: bytes, name: bytes) -> int:
    words = text.partition(b"\n" + name + b":")[2].split(maxsplit=1)
    return int(words[0]) if words else 0


def _kib(text: bytes, *names: bytes) -> int:
    return 1024 * sum(_field(text, name) for name in names)


def _fair_share(pid: int) -> int:
    """Slower to ask, but counts once a page that forked workers share."""
    if shares := read_small(f"/proc/{pid}/smaps_rollup"):
        return _kib(shares, b"Pss_Anon", b"Pss_Shmem", b"SwapPss")
    return _kib(_status(pid), b"RssAnon", b"RssShmem", b"VmSwap")


def _written(root: str, since_ns: int, skip: str = "") -> tuple[int, int, bool]:
    """The bytes and the number of the files that have changed, and whether all could be seen."""
    size = files = 0
    is_whole = True
    pending = [root]
    while pending:
        folder = pending.pop()
        for name in list_folder(folder):
            path = f"{folder}/{name}"
            try:
                info = os.lstat(path)
            except OSError:
                continue
            if stat.S_ISDIR(info.st_mode) and path != skip:
                pending.append(path)
                # An overlay's own work folder is closed too.
                is_whole &= os.access(path, os.R_OK | os.X_OK) or path == f"{root}/work/work"
            if info.st_ctime_ns >= since_ns:
                size += info.st_blocks * _BLOCK
                files += 1
    return size, files, is_whole


def _unnamed(members: list[int], elsewhere_than: str | None) -> int:
    """The bytes of files that are open but have no name: deleted ones, and memfds."""
    sizes = {}
    for pid in members:
        for number in list_folder(f"/proc/{pid}/fd"):
            try:
                # For a deleted file, overlayfs goes on reporting a link, and no blocks.
                name = os.readlink(place := f"/proc/{pid}/fd/{number}")
                if name.endswith(" (deleted)") and not (elsewhere_than and name.startswith(elsewhere_than)):
                    info = os.stat(place)
                    sizes[info.st_dev, info.st_ino] = (
                        info.st_size if info.st_nlink else info.st_blocks * _BLOCK
                    )
            except OSError:
                continue
    return sum(sizes.values())
