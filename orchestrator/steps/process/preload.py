"""Offer the backend a harness's `preload`, so that it can fork the run from a warm process."""

import os
from typing import TYPE_CHECKING

from nyx_orch.backends.contract import Layout, Preload, RunOptions
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.languages.python import preload_files

if TYPE_CHECKING:
    from nyx_orch.orchestrator.steps.process.run import ProcessRun


def with_preload(run: "ProcessRun", options: RunOptions, layout: Layout) -> tuple[RunOptions, str]:
    """The options with the offer. Or as they are, and why the run has to be cold."""
    context, step, code = run.context, run.step, run.process.preload
    if uses := context.target.env.uses | step.env.uses:
        return options, f"its `env` uses `{min(uses)}`, which differs from run to run"
    if context.attempts > 1:
        return options, "its `attempts` would share one hash seed, and all that its preload drew"
    if options.allow_write:
        return options, "its preload could depend on what another run wrote under `allow_write`"
    variables = tuple(run.variables(layout))
    fixtures = run.fixtures(layout)
    own = {*fixtures, *run.process.command(run, layout).files}
    shared = {path: data for path, data in options.files.items() if path not in own}
    hidden = (path for path in run.inputs.probed if os.path.lexists(options.workspace / path))
    preload = Preload(
        files=shared | preload_files(code, variables, layout),
        hide=options.hide[: len(options.hide) - len(run.inputs.probed)],
        paths=frozenset((*fixtures, *hidden)),
        later_paths=context.fixtures_beside(code),
        variables=variables,
        timeout=step.timeout,
        cancel=context.cancel,
    )
    return replace(options, preload=preload), ""
