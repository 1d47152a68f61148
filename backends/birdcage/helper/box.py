"""Make a run's files, and grant them."""

import os

from nyx_orch.backends import inner
from nyx_orch.backends.birdcage.helper import landlock, namespaces
from nyx_orch.backends.birdcage.helper.wire import Failure, Plan


def build(plan: Plan, ruleset: landlock.Ruleset, in_namespaces: bool, roots: list[int]) -> list[str]:
    """Appends the open view and scratch to `roots`. Returns a sentence for each grant that failed."""
    refusals = []
    for path in plan.readable:
        try:
            ruleset.grant(path, landlock.READ)
        except OSError as error:
            refusals.append(f"allow_read {path} was not granted: {error.strerror}")
    for path in plan.writable:
        try:
            if in_namespaces:
                namespaces.make_writable(path)
            ruleset.grant(path, landlock.WRITE)
        except OSError as error:
            refusals.append(f"allow_write {path} was not granted: {error.strerror}")
    if in_namespaces:
        namespaces.mount_box(plan)
        if namespaces.mount_shared_memory(plan):
            ruleset.grant(namespaces.SHARED_MEMORY, landlock.WRITE)
    for folder in (plan.scratch, f"{plan.scratch}/home", f"{plan.scratch}/tmp"):
        os.mkdir(folder)
    for folder in (plan.view, plan.scratch):
        roots.append(inner.open_root(folder))
        ruleset.grant_open(roots[-1], landlock.WRITE)
    _furnish(plan, *roots)
    return refusals


def _furnish(plan: Plan, view: int, scratch: int) -> None:
    def locate(path: str) -> tuple[int, str]:
        in_scratch, relative = inner.locate(path, plan.scratch)
        return scratch if in_scratch else view, relative

    path = ""
    try:
        for path in plan.hide:
            inner.remove(*locate(path))
        for path, data in plan.files.items():
            inner.write_file(*locate(path), data)
    except OSError as error:
        raise Failure("workspace", f"cannot lay {path} into the view: {error.strerror}") from error
    try:
        inner.check_folder(*locate(plan.inner_cwd))
    except OSError as error:
        raise Failure(
            "workspace", f"the working folder {plan.inner_cwd} is not a folder of the view"
        ) from error
