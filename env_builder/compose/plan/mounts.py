"""Serve bind mounts from throwaway copies, so that no container writes to a checkout.

Each source gets a copy of its own, never a place inside another's. Otherwise a container could swap
that place for a link, and the engine would follow it on the host. Where one source lies within
another, its copy is mounted into the other too, so both still see one folder.
"""

import os
import posixpath
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from nyx_orch.backends.errors import WorkspaceError
from nyx_orch.backends.host.folders import remove_tree
from nyx_orch.backends.view import copying
from nyx_orch.env_builder.compose.model import Json, may_read
from nyx_orch.env_builder.compose.plan.stack_plan import StackPlan
from nyx_orch.env_builder.compose.policy import can_be_copied
from nyx_orch.env_builder.contract import EnvironmentFailed


def redirect_binds(plan: StackPlan, document: Json, folder: Path, files: Mapping[str, bytes]) -> None:
    """Make the copies in `folder`, with `files` laid in at each repo's root, and point `document` at them."""
    binds = [
        (name, mount)
        for name in plan.members
        for mount in document["services"][name].get("volumes", ())
        if mount["type"] == "bind" and _is_copied(plan, name, Path(mount["source"]))
    ]
    users = {Path(mount["source"]).resolve(): name for name, mount in binds}
    copies = {source: folder / str(number) for number, source in enumerate(sorted(users))}
    fixtures = {
        repo.path.resolve() / name: data for repo in plan.request.repos for name, data in files.items()
    }
    # Innermost first: the copies around it need to know whether it is a file or a folder.
    for source in sorted(copies, reverse=True):
        try:
            _make_copy(source, copies, fixtures, skip={folder.parent, *plan.request.withheld(source)})
        except (OSError, WorkspaceError) as error:
            raise EnvironmentFailed(
                f"{plan.members[users[source]]}: cannot copy a bind mount: {error}"
            ) from None

    taken = {name: _targets(document["services"][name]) for name in plan.members}
    for name, mount in binds:
        source = Path(mount["source"]).resolve()
        # If the engine cannot see the copy, that is an error, and not an empty folder.
        mount |= {"source": str(copies[source]), "bind": mount.get("bind", {}) | {"create_host_path": False}}
        outer = _container_path(mount["target"])
        for inner in sorted(other for other in copies if source in other.parents):
            target = outer / inner.relative_to(source)
            if not any(outer in other.parents and target.is_relative_to(other) for other in taken[name]):
                graft = mount | {"source": str(copies[inner]), "target": str(target)}
                document["services"][name]["volumes"].append(graft)


def redirect_files(plan: StackPlan, document: Json, folder: Path) -> None:
    """Secrets and configs are bind mounts too. Those from variables become files here."""
    for section in ("secrets", "configs"):
        for number, (name, entry) in enumerate(document.get(section, {}).items()):
            copy = folder / f"{section}-{number}"
            try:
                if entry.pop("environment", None):
                    copy.write_text(plan.secret_values[name], encoding="utf-8")
                elif "file" not in entry:
                    continue
                elif may_read(plan.request, source := Path(entry["file"]).resolve()):
                    _copy_tree(source, copy, plan.request.withheld(source))
                # Its folder is private, and the container's user may be anyone.
                copy.chmod(0o755 if copy.is_dir() else 0o444)
            except OSError as error:
                raise EnvironmentFailed(
                    f"cannot copy the file of {section}.{name}: {error.strerror}"
                ) from None
            entry["file"] = str(copy)


def hide(service: Json, folder: Path, working_folder: str, paths: Iterable[str]) -> None:
    """Take these paths, as the container sees them, out of the copies in `folder`."""
    mounts = {_container_path(mount["target"]): mount for mount in service.get("volumes", ())}
    for name in paths:
        path = _container_path(posixpath.join(working_folder, name))
        target = next((parent for parent in path.parents if parent in mounts), None)
        if target and (copy := Path(mounts[target].get("source", ""))).parent == folder:
            file = copy / path.relative_to(target)
            if Path(os.path.realpath(file.parent)).is_relative_to(copy) and not os.path.isdir(file):
                remove_tree(file)


def _is_copied(plan: StackPlan, name: str, source: Path) -> bool:
    if can_be_copied(source, plan.request):
        return True
    if plan.request.allow_host_access:
        return False
    raise EnvironmentFailed(f"{plan.members[name]}: {source} now leads outside the permitted paths")


def _make_copy(
    source: Path, copies: Mapping[Path, Path], fixtures: Mapping[Path, bytes], skip: set[Path]
) -> None:
    copy = copies[source]
    inner = [other for other in copies if source in other.parents]
    if source in fixtures:
        copy.write_bytes(fixtures[source])
        return
    if os.path.lexists(source):
        _copy_tree(source, copy, {*skip, *inner})
    else:
        copy.mkdir()
    for other in inner:
        _lay(copy, other.relative_to(source), None if copies[other].is_dir() else b"")
    for path, data in fixtures.items():
        if source in path.parents:
            _lay(copy, path.relative_to(source), data)


def _copy_tree(source: Path, copy: Path, skipped: Iterable[Path]) -> None:
    """A file or a folder, with the owners and modes that a container's user may count on."""
    entries = [("", source.stat())]
    if source.is_dir():
        inside = list(copying.walk(source, withheld=skipped))
        copying.copy_entries(source, copy, inside)
        entries += inside
    else:
        shutil.copy2(source, copy)
    copy.chmod(copying.copied_mode(entries[0][1].st_mode))
    if os.geteuid() == 0:
        for path, info in entries:
            with suppress(FileNotFoundError):
                os.lchown(copy / path, info.st_uid, info.st_gid)


def _lay(copy: Path, relative: Path, data: bytes | None) -> None:
    """Put a file, or a folder for None, in place of whatever is there. No link is followed."""
    place = copy
    for part in relative.parts if data is None else relative.parts[:-1]:
        place /= part
        if place.is_symlink() or not place.is_dir():
            remove_tree(place)
            place.mkdir()
            place.chmod(0o755)
    if data is not None:
        file = copy / relative
        was_a_program = not file.is_symlink() and file.is_file() and os.access(file, os.X_OK)
        remove_tree(file)
        file.write_bytes(data)
        file.chmod(0o755 if was_a_program else 0o644)


def _targets(service: Json) -> set[PurePosixPath]:
    targets = [mount["target"] for mount in service.get("volumes", ())]
    targets += [entry.partition(":")[0] for entry in service.get("tmpfs", ())]
    targets += [grant["target"] for section in ("secrets", "configs") for grant in service.get(section, ())]
    return set(map(_container_path, targets))


def _container_path(text: str) -> PurePosixPath:
    return PurePosixPath(posixpath.normpath("/" + text.lstrip("/")))
