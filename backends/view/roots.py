"""A view and its scratch folder, as the host reaches them."""

import os
from pathlib import Path
from typing import Self

from nyx_orch.backends.contract import CapturedFile, Layout, Output, RunOptions
from nyx_orch.backends.errors import SandboxIOError, WorkspaceError
from nyx_orch.backends.view import safe_files
from nyx_orch.backends.view.copying import copy_tree

# Folders of scratch that serve as HOME and TMPDIR.
HOME = "home"
TMP = "tmp"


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
        """Apply `hide` and `files`, and check `cwd`."""
        path = ""
        try:
            for path in options.hide:
                safe_files.remove(*self._locate(path))
            for path, data in options.files.items():
                safe_files.write_file(*self._locate(path), data)
        except OSError as error:
            raise WorkspaceError(f"cannot lay {path} into the view: {error.strerror}") from error
        try:
            safe_files.check_folder(*self._locate(options.cwd))
        except OSError as error:
            raise WorkspaceError(f"the working folder {options.cwd} is not a folder of the view") from error

    def read(self, path: str, limit: int) -> CapturedFile | None:
        try:
            found = safe_files.read_evidence(*self._locate(path), limit)
        except safe_files.Unreadable as why:
            return CapturedFile.unreadable(str(why))
        except OSError as error:
            raise SandboxIOError(f"cannot read {path} from the view: {error.strerror}") from error
        if found is None:
            return None
        data, truncated, modified_ns = found
        return CapturedFile(Output(data, truncated), modified_ns)

    def capture(self, options: RunOptions) -> dict[str, CapturedFile | None]:
        return {path: self.read(path, options.max_output_bytes) for path in options.capture_files}

    def close(self) -> None:
        os.close(self._view)
        os.close(self._scratch)

    def _locate(self, path: str) -> tuple[int, str]:
        in_scratch, relative = safe_files.locate(path, self._layout.scratch)
        return self._scratch if in_scratch else self._view, relative


def make_view(options: RunOptions, layout: Layout, view: Path, scratch: Path) -> Roots:
    """Copy the workspace to `view`, make `scratch`, and furnish both. The caller removes them."""
    make_scratch(scratch)
    copy_tree(options.workspace, view)
    roots = Roots.open(view, scratch, layout)
    try:
        roots.furnish(options)
    except BaseException:
        roots.close()
        raise
    return roots


def make_scratch(scratch: Path) -> None:
    try:
        for name in (HOME, TMP):
            (scratch / name).mkdir(parents=True)
    except OSError as error:
        raise WorkspaceError(f"cannot make {scratch}: {error.strerror}") from error
