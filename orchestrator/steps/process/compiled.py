"""Compile a harness in a sandbox of its own, once for all the runs that would get the same."""

import hashlib
from collections.abc import Callable

from nyx_orch.backends.contract import MIB, Exited, Layout, Outcome, RunOptions
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.local import describe_ending
from nyx_orch.orchestrator.cancel import stop_if_cancelled
from nyx_orch.orchestrator.clock import MOST_STRETCH
from nyx_orch.orchestrator.languages.base import Command, Language
from nyx_orch.orchestrator.steps.process.run import ProcessRun
from nyx_orch.orchestrator.steps.process.watch import ProcessWatch

_TIMEOUT = 120.0
_LARGEST_PRODUCT = 64 * MIB
_LINES_SHOWN = 15


class NotCompiled(Exception):
    pass


def compiled(run: ProcessRun, language: Language, command: Callable[[Layout], Command]) -> bytes:
    """The compiler gets no variable of the spec, and only fixtures that it reads. Raises `NotCompiled`."""
    context, names = run.context, run.inputs.names
    given = context.target.files.resolve(names) | run.step.files.resolve(names)
    fixtures = {
        path: each
        for path, each in given.items()
        if path.endswith(language.compiled_from) or not isinstance(each, bytes)
    }

    def options(layout: Layout) -> RunOptions:
        own, roots = command(layout), run.process.runtime.roots
        usual = context.sandbox_options(
            layout, own, workspace=run.step.workspace, env={}, fixtures=fixtures, runtime_roots=roots
        )
        timeout = min(_TIMEOUT * MOST_STRETCH, context.max_timeout)
        return replace(
            usual, capture_files=own.reports_in, max_output_bytes=_LARGEST_PRODUCT, timeout=timeout
        )

    def compile_it() -> bytes:
        with Sandbox(context.backend) as sandbox:
            sandbox.run(options(sandbox.layout))
            ProcessWatch(sandbox, False, context.cancel).wait(_TIMEOUT, None)
            outcome, layout = sandbox.wait(), sandbox.layout
        stop_if_cancelled(context.cancel)
        (product,) = outcome.captured.values() or [None]
        if (
            outcome.status == Exited(0)
            and product
            and not (product.content.truncated or product.content.unreadable)
        ):
            return product.content.data
        raise NotCompiled(_why(outcome, layout, language))

    # All that the compiler is given, the tree and an undo's edits included.
    inputs = hashlib.sha256(repr(options(Layout("/view", "/scratch"))).encode(errors="replace")).digest()
    return context.once(("compiled", context.backend, inputs), compile_it)


def _why(outcome: Outcome, layout: Layout, language: Language) -> str:
    said = "\n".join(line for line in outcome.stderr.last_lines(10_000) if not line.startswith("Picked up "))
    said = said.replace(f"{layout.scratch}/", "").replace(f"{layout.view}/", "")
    first = said.replace(language.reference, "@PAYLOAD").splitlines()[:_LINES_SHOWN]
    return "\n".join([f"the harness does not compile ({describe_ending(outcome)})", *first])
