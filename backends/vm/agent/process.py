"""Start the child without privileges, under its limits, and end its whole tree."""

from __future__ import annotations

import errno
import os

from . import filesystem, linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .job import Job

_CGROUPS = "/sys/fs/cgroup"
_CGROUP = f"{_CGROUPS}/child"
_SIGKILL = 9


class NotStarted(Exception):
    pass


def set_limits(job: Job) -> list[str]:
    """Make the child's cgroup, and return a sentence for each asked limit that this kernel lacks."""
    # Else an allocation larger than the VM fails quietly, and no limit is seen to be reached.
    linux.write("/proc/sys/vm/overcommit_memory", "1")
    refusals = []
    for name, value in (("memory", job["memory"]), ("pids", job["pids"])):
        try:
            if not os.path.exists(f"{_CGROUPS}/cgroup.procs"):
                linux.mount("cgroup2", _CGROUPS, "cgroup2")
            linux.write(f"{_CGROUPS}/cgroup.subtree_control", f"+{name}")
            os.makedirs(_CGROUP, exist_ok=True)
            linux.write(f"{_CGROUP}/{name}.max", str(value))
        except OSError as error:
            if name in job["asked"]:
                refusals.append(f"the guest's kernel cannot limit {name}: {error.strerror}")
    return refusals


def limits_reached() -> tuple[bool, bool, bool]:
    return _counted("memory.events", b"oom_kill"), _counted("pids.events", b"max"), filesystem.disk_is_full()


def start(job: Job) -> tuple[int, int, int]:
    """The child's pid, and the pipes of its stdout and stderr. Call it before any thread starts."""
    stdout, stderr, failure = os.pipe(), os.pipe(), os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            _become_child(job, stdout[1], stderr[1])
        except Exception as error:
            os.write(failure[1], str(error).encode(errors="replace")[:4000])
        finally:
            os._exit(127)
    for _, end in (stdout, stderr, failure):
        os.close(end)
    with open(failure[0], "rb") as pipe:
        if why := pipe.read():
            raise NotStarted(why.decode(errors="replace"))
    return pid, stdout[0], stderr[0]


def kill_tree() -> None:
    """The guest runs nothing else, and the kernel lets no fork slip past this signal."""
    try:
        os.kill(-1, _SIGKILL)
    except ProcessLookupError:
        return


def wait_for_tree(pid: int) -> int:
    """Wait for the child, end what it left, and return its exit code or minus its signal."""
    while (ended := os.wait())[0] != pid:
        pass
    kill_tree()
    try:
        while True:
            os.wait()
    except ChildProcessError:
        return os.waitstatus_to_exitcode(ended[1])


def _become_child(job: Job, stdout: int, stderr: int) -> None:
    if os.path.isdir(_CGROUP):
        linux.write(f"{_CGROUP}/cgroup.procs", "0")
    linux.write("/proc/self/oom_score_adj", "500")
    os.setpriority(os.PRIO_PROCESS, 0, 0)
    os.setsid()
    os.chroot(filesystem.ROOT)
    for number, source in enumerate((os.open("/dev/null", os.O_RDONLY), stdout, stderr)):
        os.dup2(source, number)
    for pipe in (stdout, stderr):
        # So that it can open them again as /dev/stdout and /dev/stderr.
        os.fchown(pipe, job["uid"], job["gid"])
    linux.limit_open_files(job["open_files"])
    os.setgroups([])
    os.setgid(job["gid"])
    os.setuid(job["uid"])
    linux.forbid_new_privileges()
    linux.restore_signals()
    try:
        os.chdir(job["cwd"])
    except OSError as error:
        raise NotStarted(f"cannot start in {os.fsdecode(job['cwd'])}: {error.strerror}") from None
    _execute(job["argv"], job["env"])


def _execute(argv: list[bytes], env: dict[bytes, bytes]) -> None:
    """As `os.execvpe`, which would import a module now that the limits are in force."""
    program = argv[0]
    folders = [b""] if b"/" in program else env[b"PATH"].split(b":")
    why = "the guest has no such program. `nyx-orch vm build --package NAME` adds one"
    for folder in folders:
        try:
            os.execve(os.path.join(folder, program), argv, env)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR):
                why = os.strerror(error.errno or 0)
    raise NotStarted(f"cannot run {os.fsdecode(program)}: {why}")


def _counted(file: str, event: bytes) -> bool:
    try:
        with open(f"{_CGROUP}/{file}", "rb") as events:
            return any(name == event and int(count) for name, count in map(bytes.split, events))
    except FileNotFoundError:
        return False
