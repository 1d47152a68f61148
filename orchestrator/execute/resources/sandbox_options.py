"""The sandbox options that every process of a spec starts from, be it a step or a service."""

import os
from collections.abc import Mapping
from pathlib import Path

from nyx_orch.backends.contract import ALWAYS_HIDDEN, DEFAULT_MEMORY, Layout, RunOptions
from nyx_orch.backends.errors import ConfigError, SandboxError
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.languages.base import Command
from nyx_orch.orchestrator.languages.table import LANGUAGES
from nyx_orch.orchestrator.spec.model import Symlink, regular_files

# Enough for a driver's notes, which are captured under the same cap as the output.
_LEAST_OUTPUT = 8192


class BuildFailed(SandboxError):
    """The spec's `build` left no view to run in."""


def sandbox_options(
    variant_plan: VariantPlan,
    layout: Layout,
    command: Command,
    *,
    workspace: Path,
    env: Mapping[str, str],
    fixtures: Mapping[str, bytes | Symlink],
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
    ours = {"NYX_VIEW": layout.view, "NYX_WORKSPACE": str(workspace)}
    # LeakSanitizer needs ptrace, and without it makes every AddressSanitizer program exit 1.
    ours["ASAN_OPTIONS"] = f"detect_leaks=0:{env.get('ASAN_OPTIONS', '')}".removesuffix(":")
    if packages:
        ours["NYX_PACKAGES"] = str(packages)
    language_files: dict[str, bytes] = {}
    for language in LANGUAGES.values():
        ours |= language.variables(layout, tree, env)
        language_files |= language.files(layout)
    return RunOptions(
        argv=command.argv,
        workspace=tree,
        project=workspace,
        env=env | ours,
        stdin=command.stdin,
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
            **regular_files(fixtures),
            **command.files,
            **language_files,
        },
        links={path: each.target for path, each in fixtures.items() if isinstance(each, Symlink)},
        tools=variant_plan.target.tools,
        allow_read=(*settings.allow_read, *runtime_roots, *([packages] if packages else [])),
        allow_write=settings.allow_write,
        allow_loopback=settings.allow_loopback,
        memory=settings.memory or operators_memory,
        pids=settings.pids,
        open_files=settings.open_files,
        disk=settings.disk,
    )


def _check_unmoved(path: Path, writable: tuple[Path, ...]) -> None:
    """It was permitted with links resolved. Where specs may write, one may have planted a link since."""
    if any(map(path.is_relative_to, writable)) and os.path.realpath(path) != str(path):
        raise ConfigError(f"{path} has become a link since it was permitted")
