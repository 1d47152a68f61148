"""Run a spec's `build` once, and keep the view from which its runs, steps and services then start."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct

from nyx_orch.backends.contract import MIB, Exited, Lane, Layout, Outcome, RunOptions, TimedOut
from nyx_orch.backends.errors import SpawnError
from nyx_orch.backends.host.folders import remove_tree, temporary_folder
from nyx_orch.backends.os_errors import DENIALS
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.local import describe_ending
from nyx_orch.orchestrator.baselines.products import copy_for_build, disarm_old_programs, ignored_in
from nyx_orch.orchestrator.cancel import TICK, stop_if_cancelled
from nyx_orch.orchestrator.execute.resources.sandbox_options import BuildFailed, sandbox_options
from nyx_orch.orchestrator.execute.resources.scope import Lifetime, Resource
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.languages.base import Command
from nyx_orch.orchestrator.spec.condition import needs_of
from nyx_orch.orchestrator.spec.units import show_duration
from nyx_orch.orchestrator.steps.process.denials import sandbox_error_in

# Compilers need more than the code under test. A `sandbox` that allows more still counts.
_MEMORY, _DISK, _PIDS, _OUTPUT = 8192 * MIB, 8192 * MIB, 4096, 4 * MIB
_ERROR = re.compile(
    r"\berror\b(?:\[\w+\]| TS\d+)?:|^\[ERROR\]|^\S+\.go:\d+:\d+: |^CMake Error|undefined reference",
    re.IGNORECASE,
)
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_LINES_SHOWN = 20


class Built(Struct, frozen=True):
    view: Path
    # Programs of the workspace that the build did not make again.
    old_programs: frozenset[str]


def built(plan: VariantPlan) -> Built:
    """Raises `BuildFailed`. Plans share one only if the sandbox would be given the very same."""
    builds = plan.run_context.builds

    def shared() -> Built:
        given = ascii((_trees(plan), plan.ignored, _options(plan, Layout("/view", "/scratch"))))
        key = "build", plan.backend, hashlib.sha256(given.encode()).digest()
        return builds.get(Resource(Lifetime.RUN, key, lambda _: _build(plan)))

    return builds.once(("build of", plan), shared)


def on_built_view(plan: VariantPlan, options: RunOptions, workspace: Path) -> RunOptions:
    """The same child, where the build has left off. What was laid in before it is not laid in again."""
    target, made = plan.target, built(plan)
    assert target.build
    part = workspace.relative_to(target.workspace)
    # The build chose where a link leads, and the host would follow it.
    if os.path.realpath(view := made.view / part) != str(view) or not view.is_dir():
        raise BuildFailed(f"after the build, {part} is no longer a folder")
    program = os.path.normpath(part / target.sandbox.cwd / options.argv[0])
    if "/" in options.argv[0] and program in made.old_programs:
        raise BuildFailed(f"the build did not make {program}, so the workspace's old one is not run")
    fixtures = target.build.files.sample if view == made.view else {}
    # A probed file is taken out of each view, so its fixture has to be laid in again.
    needs = needs_of(each.sample for each in target.conditions)
    probed = {*needs.files, *(effect.path for effect in needs.effects)}
    done = {path: data for path, data in {**plan.edits(workspace), **fixtures}.items() if path not in probed}
    return replace(
        options,
        workspace=view,
        hide=(),
        files={path: data for path, data in options.files.items() if done.get(path) != data},
        links={path: to for path, to in options.links.items() if getattr(done.get(path), "target", "") != to},
    )


def _trees(plan: VariantPlan) -> dict[Path, Path]:
    """A baseline may take back only a service's part of the workspace."""
    workspace = plan.target.workspace
    parts = sorted(path for path in plan.stand_ins.folders if workspace in path.parents)
    return {path.relative_to(workspace): plan.tree(path) for path in (workspace, *parts)}


def _options(plan: VariantPlan, layout: Layout) -> RunOptions:
    build, settings = plan.target.build, plan.target.sandbox
    assert build
    usual = sandbox_options(
        plan,
        layout,
        Command(build.argv),
        workspace=plan.target.workspace,
        env=build.env,
        fixtures=build.files.sample,
    )
    return replace(
        usual,
        lane=Lane.CHAIN,
        allow_loopback=(),
        timeout=build.timeout,
        max_output_bytes=_OUTPUT,
        memory=max(settings.memory or 0, min(_MEMORY, plan.permissions.max_memory)),
        disk=max(settings.disk or 0, _DISK),
        pids=max(settings.pids or 0, _PIDS),
        open_files=None,
    )


@contextmanager
def _build(plan: VariantPlan) -> Iterator[Built]:
    trees, workspace, run = _trees(plan), plan.target.workspace, plan.run_context
    # A search goes through dozens of commits. The build of each goes when its tree does.
    tops = [top for top in plan.stand_ins.tops if any(tree.is_relative_to(top) for tree in trees.values())]
    folder = Path(tempfile.mkdtemp(prefix="build-", dir=tops[0].parent if tops else temporary_folder()))
    try:
        purpose = f" for the baseline of {plan.label}" if plan.variant == "baseline" else ""
        run.note(f"building {workspace.name}{purpose}")
        ignored = ignored_in(workspace) if plan.ignored is None else plan.ignored
        copy_for_build(trees, folder / "source", frozenset(ignored))
        with Sandbox(plan.backend) as sandbox:
            options = replace(
                _options(plan, sandbox.layout), workspace=folder / "source", keep=folder / "kept"
            )
            try:
                sandbox.run(options)
            except SpawnError as error:
                raise BuildFailed(f"the build failed: {error}") from None
            while not sandbox.ended(TICK):
                stop_if_cancelled(run.cancel)
            outcome = sandbox.wait()
        stop_if_cancelled(run.cancel)
        view = folder / "kept/view"
        if outcome.status != Exited(0) or outcome.limits_reached or not view.is_dir():
            raise BuildFailed(_failure(outcome, options).replace(f"{sandbox.layout.view}/", ""))
        for spent in ("source", "kept/home"):
            remove_tree(folder / spent)
        yield Built(view, disarm_old_programs(view))
    finally:
        remove_tree(folder)


def _failure(outcome: Outcome, options: RunOptions) -> str:
    ending = describe_ending(outcome)
    if isinstance(outcome.status, TimedOut):
        ending = f"still going at its `timeout` of {show_duration(options.timeout)}"
    causes = [f"it reached the limit on {limit}" for limit in outcome.limits_reached]
    causes += (f"the sandbox denied {denial}" for denial in outcome.denials)
    causes += (refusal for refusal in outcome.refusals if "cannot enforce" not in refusal)
    lines = [f"the build failed ({'; '.join([ending, *causes])})", *_first_errors(outcome)]
    if outcome.status == Exited(127) or sandbox_error_in(outcome.stderr, DENIALS):
        lines.append("Name each program that it runs in `tools`, and other paths in `sandbox.allow_read`.")
    return "\n".join(lines)


def _first_errors(outcome: Outcome) -> list[str]:
    """Later errors mostly follow from the first. With none in sight, the end tells most."""
    streams = [
        [_COLOUR.sub("", line) for line in each.last_lines(_OUTPUT)]
        for each in (outcome.stderr, outcome.stdout)
    ]
    for lines in streams:
        if (first := next((at for at, line in enumerate(lines) if _ERROR.search(line)), None)) is not None:
            # The line before often names the function or the package.
            return lines[max(first - 1, 0) :][:_LINES_SHOWN]
    return (streams[1] + streams[0])[-_LINES_SHOWN:]
