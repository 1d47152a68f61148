"""The sandbox options that every process of a spec starts from, be it a step or a service."""

import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from nyx_orch.backends import runtimes
from nyx_orch.backends.contract import ALWAYS_HIDDEN, DEFAULT_MEMORY, Layout, RunOptions, Strength
from nyx_orch.backends.errors import ConfigError
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.languages.scripts import Command, python_module
from nyx_orch.orchestrator.spec.model import Runtime

# Enough for a driver's notes, which are captured under the same cap as the output.
_LEAST_OUTPUT = 8192


def sandbox_options(
    variant_plan: VariantPlan,
    layout: Layout,
    command: Command,
    *,
    workspace: Path,
    env: Mapping[str, str],
    fixtures: Mapping[str, bytes],
    packages: Path | None = None,
    runtime_roots: tuple[Path, ...] = (),
) -> RunOptions:
    settings, permissions = variant_plan.target.sandbox, variant_plan.permissions
    tree = variant_plan.tree(workspace)
    for path in (*settings.allow_read, *settings.allow_write, *runtime_roots, tree):
        _check_unmoved(path, permissions.writable)
    operators_memory = permissions.max_memory if permissions.max_memory < DEFAULT_MEMORY else None
    env = {**permissions.env, **env}
    granted = (*settings.allow_read, *settings.allow_write, *runtime_roots)
    edits = variant_plan.edits(workspace)
    return RunOptions(
        argv=command.argv,
        workspace=tree,
        env=env | _import_variables(layout, workspace, tree, packages, env),
        timeout=settings.timeout,
        max_output_bytes=max(settings.max_output, _LEAST_OUTPUT),
        lane=variant_plan.lane,
        hide=(
            # By the workspace and not the tree, since a baseline's tree must lack the same names.
            *(
                str(path.relative_to(workspace))
                for path in variant_plan.withheld(workspace)
                if path.name not in ALWAYS_HIDDEN
            ),
            *(path for path, data in edits.items() if data is None),
        ),
        withheld=tuple(path for folder in granted for path in variant_plan.withheld(folder)),
        files={
            **{path: data for path, data in edits.items() if data is not None},
            **fixtures,
            **command.files,
            **python_module(layout, "sitecustomize"),
        },
        allow_read=(*settings.allow_read, *runtime_roots, *([packages] if packages else [])),
        allow_write=settings.allow_write,
        allow_loopback=settings.allow_loopback,
        memory=settings.memory or operators_memory,
        pids=settings.pids,
        open_files=settings.open_files,
        disk=settings.disk,
    )


def interpreter_of(runtime: Runtime, variant_plan: VariantPlan, label: str) -> dict[str, str]:
    """Names the host's program behind a runtime, for `Run.versions`. An image or a guest has its own."""
    if "/" in runtime.program:
        return {label: runtime.program}
    found = variant_plan.backend.strength <= Strength.OS and runtimes.on_operator_path(runtime.program)
    return {label: str(found.executable)} if found else {}


def _check_unmoved(path: Path, writable: tuple[Path, ...]) -> None:
    """It was permitted with links resolved. Where specs may write, one may have planted a link since."""
    if any(map(path.is_relative_to, writable)) and os.path.realpath(path) != str(path):
        raise ConfigError(f"{path} has become a link since it was permitted")


def _import_variables(
    layout: Layout, workspace: Path, tree: Path, packages: Path | None, given: Mapping[str, str]
) -> dict[str, str]:
    """Make the view importable, and have no output wait in a buffer that a kill would lose."""
    python_path = [
        layout.scratch,
        given.get("PYTHONPATH"),
        layout.view,
        _has_src_layout(tree) and f"{layout.view}/src",
    ]
    return {
        "NYX_VIEW": layout.view,
        "NYX_WORKSPACE": str(workspace),
        "PYTHONPATH": ":".join(entry for entry in python_path if entry),
        "PYTHONUNBUFFERED": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "NODE_PATH": given.get("NODE_PATH", layout.view),
    } | ({"NYX_PACKAGES": str(packages)} if packages else {})


@cache
def _has_src_layout(tree: Path) -> bool:
    """A `src` that is itself a package is imported as `src.x`, and its modules must not shadow others."""
    return os.path.isdir(tree / "src") and not os.path.exists(tree / "src" / "__init__.py")
