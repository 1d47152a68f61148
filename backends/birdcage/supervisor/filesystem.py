"""Make a run's files, and grant them."""

import errno
import os
import stat
from contextlib import ExitStack, suppress

from nyx_orch.backends.birdcage.kernel import landlock
from nyx_orch.backends.birdcage.supervisor import namespaces
from nyx_orch.backends.birdcage.wire import Failure, Plan
from nyx_orch.backends.view import safe_files
from nyx_orch.backends.view.furnishing import HOME, TMP, CannotFurnish, furnish


def build(plan: Plan, ruleset: landlock.Ruleset, in_namespaces: bool, roots: list[int]) -> list[str]:
    """Appends the open view and scratch to `roots`. Returns a sentence for each grant that failed."""
    refusals = []
    # A fork finds its writable folders mounted already.
    may_mount = in_namespaces and not plan.is_forked
    for option, paths in (("allow_read", plan.readable), ("allow_write", plan.writable)):
        for path in paths:
            try:
                withheld = [each for each in plan.withheld if each.startswith(f"{path.rstrip('/')}/")]
                _grant(path, withheld, ruleset, option == "allow_write", may_mount)
            except OSError as error:
                refusals.append(f"{option} {path} was not granted: {error.strerror}")
    if not plan.joins_pid:
        if in_namespaces:
            namespaces.mount_box(plan)
            namespaces.mount_shared_memory(plan)
        for folder in ("scratch", f"scratch/{HOME}", f"scratch/{TMP}"):
            os.mkdir(f"{plan.box}/{folder}")
    if in_namespaces:
        with suppress(FileNotFoundError):
            ruleset.grant(namespaces.shared_memory(plan), landlock.WRITE)
    for folder in ("view", "scratch"):
        roots.append(safe_files.open_root(f"{plan.box}/{folder}"))
        ruleset.grant_open(roots[-1], landlock.WRITE)
    view, scratch = roots
    try:
        furnish(
            view,
            scratch,
            plan.scratch,
            hide=plan.hide,
            files=plan.files,
            links=plan.links,
            cwd=plan.inner_cwd,
            home=plan.home,
        )
    except CannotFurnish as why:
        raise Failure("workspace", str(why)) from why
    return refusals


def _grant(
    path: str, withheld: list[str], ruleset: landlock.Ruleset, writable: bool, may_mount: bool
) -> None:
    """The path had no links when it was checked. Another run may have put one in since."""
    handle = os.open(path, os.O_PATH)
    try:
        if os.readlink(pinned := f"/proc/self/fd/{handle}") != path:
            raise OSError(errno.ELOOP, "it has become a link")
        if withheld and writable:
            raise OSError(errno.EACCES, f"it holds {withheld[0]}, which needs --allow-path")
        if withheld:
            _grant_around(handle, [os.path.relpath(each, path) for each in withheld], ruleset)
            return
        if writable and may_mount:
            namespaces.bind_writable(pinned, path)
        ruleset.grant_open(handle, landlock.fitting(handle, landlock.WRITE if writable else landlock.READ))
    finally:
        os.close(handle)


def _grant_around(folder: int, withheld: list[str], ruleset: landlock.Ruleset) -> None:
    """Grant reading of all but these relative paths. Landlock has no rule that takes a right away."""
    ruleset.grant_open(folder, landlock.LIST)
    for name in os.listdir(f"/proc/self/fd/{folder}"):
        if name in withheld:
            continue
        with suppress(FileNotFoundError, PermissionError), ExitStack() as held:
            held.callback(os.close, entry := os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder))
            if stat.S_ISLNK(os.fstat(entry).st_mode):
                continue
            if beneath := [each.removeprefix(f"{name}/") for each in withheld if each.startswith(f"{name}/")]:
                _grant_around(entry, beneath, ruleset)
            else:
                ruleset.grant_open(entry, landlock.fitting(entry, landlock.READ))
