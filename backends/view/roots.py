"""A view and its scratch folder, as the host reaches them."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from nyx_orch.backends.contract import DEFAULT_DISK, CapturedFile, Layout, Output, RunOptions
from nyx_orch.backends.errors import SandboxIOError, WorkspaceError
from nyx_orch.backends.host.folders import remove_tree
from nyx_orch.backends.view import safe_files
from nyx_orch.backends.view.copying import copy_tree, walk
from nyx_orch.backends.view.furnishing import HOME, TMP, CannotFurnish, copy_folder, furnish, size_of_copy


class Roots:
    """A view and its scratch folder, held open. Owns both descriptors."""

    def __init__(self, view: int, scratch: int, layout: Layout) -> None:
        self._view = view
        self._scratch = scratch
        self._layout = layout

    @classmethod
    def open(cls, view: Path, scratch: Path, layout: Layout) -> Self:
        """`view` and `scratch` are on the host. `layout` has the names that the child knows."""
        return cls(safe_files.open_root(view), safe_files.open_root(scratch), layout)

    def furnish(self, options: RunOptions) -> None:
        try:
            furnish(
                self._view,
                self._scratch,
                self._layout.scratch,
                hide=options.hide,
                files=options.files,
                links=options.links,
                cwd=options.cwd,
                home=options.home,
            )
        except CannotFurnish as why:
            raise WorkspaceError(str(why)) from why

    def read(self, path: str, limit: int) -> CapturedFile | None:
        in_scratch, relative = safe_files.locate(path, self._layout.scratch)
        try:
            found = safe_files.read_evidence(self._scratch if in_scratch else self._view, relative, limit)
        except safe_files.Unreadable as why:
            return CapturedFile.unreadable(str(why))
        except OSError as error:
            raise SandboxIOError(f"cannot read {path} from the view: {error.strerror}") from error
        if found is None:
            return None
        data, truncated, modified_ns = found
        return CapturedFile(Output(data, truncated), modified_ns)

    def keep(self, options: RunOptions) -> tuple[str, ...]:
        """Make `options.keep`, if that is asked for. Returns the refusal, if it could not be made."""
        if not options.keep:
            return ()
        try:
            given = [entry for tree in (options.workspace, options.home) if tree for entry in walk(tree)]
            room: float = (options.disk or DEFAULT_DISK) + sum(size_of_copy(info) for _, info in given)
            for root in (self._view, self._scratch):
                # The child may have locked it.
                os.fchmod(root, 0o700)
            options.keep.mkdir(0o700, parents=True)
            with ExitStack() as on_failure:
                on_failure.callback(remove_tree, options.keep)
                for parent, name, kept_as in (self._view, ".", "view"), (self._scratch, HOME, "home"):
                    (options.keep / kept_as).mkdir()
                    with ExitStack() as held:
                        held.callback(os.close, target := safe_files.open_root(options.keep / kept_as))
                        room = copy_folder(parent, name, target, room)
                on_failure.pop_all()
        except (OSError, WorkspaceError) as error:
            return (f"the view was not kept: {getattr(error, 'strerror', error)}",)
        return ()

    def close(self) -> None:
        os.close(self._view)
        os.close(self._scratch)


def make_view(options: RunOptions, layout: Layout, view: Path, scratch: Path) -> Roots:
    """Copy the workspace to `view`, make `scratch`, and furnish both. The caller removes them.

    For a second command they exist already.
    """
    if not options.inside:
        try:
            for name in (HOME, TMP):
                (scratch / name).mkdir(parents=True)
        except OSError as error:
            raise WorkspaceError(f"cannot make {scratch}: {error.strerror}") from error
        copy_tree(options.workspace, view)
    roots = Roots.open(view, scratch, layout)
    try:
        roots.furnish(options)
    except BaseException:
        roots.close()
        raise
    return roots
