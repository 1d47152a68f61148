"""Choose how a run gets its view, and write that into its plan."""

import os
import shutil
import stat
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from nyx_orch.backends.birdcage.kernel import nobody
from nyx_orch.backends.birdcage.staging.copies import Copies
from nyx_orch.backends.birdcage.staging.layers import Layers
from nyx_orch.backends.birdcage.staging.listing import Listing, Listings
from nyx_orch.backends.birdcage.wire import Plan
from nyx_orch.backends.contract import (
    RunOptions,
)
from nyx_orch.backends.errors import (
    raise_if_shortage,
)
from nyx_orch.backends.host.folders import remove_tree, temporary_folder
from nyx_orch.backends.host_command import new_layout
from nyx_orch.backends.view.copying import copy_tree


class NoOverlay(Exception):
    """This workspace cannot be a lower layer: it holds a mount, say."""


class Stager:
    def __init__(self, home: Path, namespaces: bool) -> None:
        self._home = home
        self._namespaces = namespaces
        self._listings = Listings()
        self._layers = Layers(self._home)
        self.cannot_overlay: set[Path] = set()
        self._upper_fits_in_memory = _tmpfs_has_user_attributes()

    def stage(self, plan: Plan, workspace: Path, cleanup: ExitStack) -> Listing:
        """Raises `NoOverlay`. Once the workspace is in `cannot_overlay`, it is copied."""
        listing = self._listings.of(workspace)
        plan.stage, plan.lower, plan.small = "", [], listing.is_small
        if self._namespaces and workspace not in self.cannot_overlay:
            try:
                plan.lower, plan.small = cleanup.enter_context(self._layers.of(listing)), True
            except OSError as error:
                raise_if_shortage(str(error))
                raise NoOverlay from error
            if self._upper_fits_in_memory:
                return listing
        stage = Path(new_layout().view if self._namespaces else plan.view).parent
        stage.mkdir()
        cleanup.callback(remove_tree, stage)
        plan.stage = str(stage)
        if not plan.lower:
            cleanup.enter_context(self._copies.at(stage / "view", listing))
        return listing

    @cached_property
    def _copies(self) -> Copies:
        return Copies(self._home)


def stage_for_nobody(plan: Plan, options: RunOptions, cleanup: ExitStack) -> None:
    """A copy of its own, since one that had changed owner could serve no other child."""
    (stage := Path(plan.view).parent).mkdir(0o700)
    cleanup.callback(remove_tree, stage)
    copy_tree(options.workspace, stage / "view")
    if options.home:
        plan.home = str(shutil.copytree(options.home, stage / "given-home", symlinks=True))
    for folder, folders, files in os.walk(stage, topdown=False):
        for name in (*folders, *files, "."):
            os.lchown(os.path.join(folder, name), nobody.USER, -1)
    plan.stage, plan.lower, plan.small = str(stage), [], False
    temporary_folder().chmod(0o710)


def readable_for_nobody(plan: Plan, options: RunOptions) -> tuple[str, ...]:
    """The operator's own interpreters may lie where that user cannot go. No spec asked for them."""
    asked = set(map(os.path.realpath, options.allow_read))
    return tuple(path for path in plan.readable if path in asked or _is_open(path))


def _is_open(path: str) -> bool:
    ours = temporary_folder()
    return all(each == ours or each.stat().st_mode & stat.S_IXOTH for each in Path(path).parents)


def _tmpfs_has_user_attributes() -> bool:
    """An overlay's upper layer needs them."""
    major, minor, *_ = os.uname().release.replace("-", ".").split(".")
    return (int(major), int(minor.rstrip("+"))) >= (6, 6)
