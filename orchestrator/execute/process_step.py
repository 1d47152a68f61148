"""Run a harness or a `run` step in a sandbox of its own, and watch its time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from nyx_orch.backends.contract import Layout, Outcome, Output, RunOptions
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.orchestrator.execute import scripts
from nyx_orch.orchestrator.execute.attempt import TICK, Attempt, Brief, stop_if_cancelled
from nyx_orch.orchestrator.execute.clock import MOST_STRETCH, FairClock
from nyx_orch.orchestrator.execute.endings import Watched, attempt_from
from nyx_orch.orchestrator.execute.job import Prepared
from nyx_orch.orchestrator.execute.options import interpreter_of, sandbox_options
from nyx_orch.orchestrator.execute.requirements import installed_versions
from nyx_orch.orchestrator.results import Observation
from nyx_orch.orchestrator.spec.conditions import RaisedOneOf, found_in
from nyx_orch.orchestrator.spec.model import DEFAULT_PYTHON, Argv, Script, Step, to_text

# Linux allows one variable 128 KiB.
_MOST_IN_A_VARIABLE = 100_000
# A quicker look while `slower_than` waits for `invoke` to begin.
_QUICK_TICK = 0.005
_MOST_UNWATCHED = 0.3


@dataclass(frozen=True)
class ProcessStep:
    prepared: Prepared
    step: Step
    action: Script | Argv
    reach_ports: tuple[int, ...]

    def attempt(self, brief: Brief) -> Attempt:
        script = self.action if isinstance(self.action, Script) else None
        if (
            script
            and script.has_slot
            and script.lang in ("sh", "bash")
            and brief.payload
            and b"\0" in brief.payload.data
        ):
            return Attempt(seen=Observation(), broken="a shell cannot hold the NUL of this value in @PAYLOAD")
        with Sandbox(self.prepared.backend) as sandbox:
            layout = sandbox.layout
            options = self.options(layout, brief)
            sandbox.run(options)
            watched = self._watch(sandbox, brief.stop_after)
            outcome = sandbox.wait()
        stop_if_cancelled(self.prepared.facilities.cancel)
        noted = outcome.captured.get(scripts.notes_path(layout))
        notes = scripts.read_notes(noted.content.data if noted else b"", script.lang if script else "")
        seen = Observation(
            output=self._capped(outcome.stdout),
            stderr=self._capped(outcome.stderr),
            elapsed=outcome.duration if brief.stop_after is None else watched.elapsed,
            files=self._files(outcome, layout, brief, options.files),
        )
        attempt = attempt_from(outcome, seen, watched, script, notes if script else None, self.step.timeout)
        if notes.unrun and not attempt.broken:
            attempt = replace(attempt, broken=notes.unrun)
        versions = dict(attempt.versions)
        if script and script.requirements:
            versions |= installed_versions(options.allow_read[-1])
        if not script or script.lang in ("sh", "bash"):
            # Commands find their Python on the PATH.
            versions |= interpreter_of(DEFAULT_PYTHON, self.prepared, "python3 on PATH")
        return replace(attempt, versions=versions)

    def options(self, layout: Layout, brief: Brief) -> RunOptions:
        prepared, step, action = self.prepared, self.step, self.action
        target, facilities = prepared.target, prepared.facilities
        packages = None
        captured = (*brief.probed, *brief.wanted, *target.sandbox.capture, scripts.notes_path(layout))
        variables, files = _inputs(layout, brief)
        if isinstance(action, Argv):
            known = variables | {"NYX_VIEW": layout.view}
            words = enumerate(action.words.resolve(brief.names))
            command = scripts.Command(
                tuple(known.get(action.variables.get(at, ""), word) for at, word in words)
            )
        else:
            asked = found_in((each.sample for each in target.conditions), RaisedOneOf)
            exceptions = [name for condition in asked for name in condition.names]
            command = scripts.command_for(
                action, layout, brief.payload, step.workspace, target.sandbox.cwd, brief.probed, exceptions
            )
            kept = (
                scripts.kept_path(layout, number) for number, _ in enumerate(brief.probed) if action.teardown
            )
            captured += tuple(kept)
            if action.requirements:
                packages = facilities.packages.folder(prepared.backend, action.runtime, action.requirements)
        options = sandbox_options(
            prepared,
            layout,
            command,
            workspace=step.workspace,
            env={**target.env.resolve(brief.names), **step.env.resolve(brief.names), **variables},
            fixtures={**target.files.resolve(brief.names), **step.files.resolve(brief.names), **files},
            packages=packages,
            runtime_roots=action.runtime.roots if isinstance(action, Script) else (),
        )
        return replace(
            options,
            cwd=target.sandbox.cwd,
            # Only a backstop: `_watch` holds the step to its timeout, by a clock that allows for load.
            timeout=min(step.timeout * MOST_STRETCH, facilities.permissions.max_timeout),
            hide=brief.probed,
            capture_files=tuple(dict.fromkeys(captured)),
            reach_ports=self.reach_ports,
        )

    def _watch(self, sandbox: Sandbox, stop_after: float | None) -> Watched:
        clock = FairClock(lambda: [sandbox.pid])
        began_at: float | None = 0.0 if isinstance(self.action, Argv) else None
        invoked_for = 0.0
        # Most runs are over before the clock could matter, and watching costs them a part of their time.
        if stop_after is None and sandbox.ended(min(self.step.timeout / 100, _MOST_UNWATCHED)):
            return Watched(invoked_for)
        while not sandbox.ended(
            _QUICK_TICK if stop_after and began_at is None else TICK / (5 if stop_after else 1)
        ):
            stop_if_cancelled(self.prepared.facilities.cancel)
            now = clock.elapsed()
            if stop_after is not None:
                notes = self._live_notes(sandbox)
                if began_at is None and notes.began:
                    began_at = clock.elapsed()
                elif began_at is not None and not notes.stopped and not sandbox.ended():
                    invoked_for = now - began_at
                if invoked_for >= stop_after:
                    sandbox.kill()
                    return Watched(invoked_for, was_stopped=True)
            if now >= self.step.timeout:
                sandbox.kill()
                return Watched(invoked_for, timed_out=True)
        return Watched(invoked_for)

    def _live_notes(self, sandbox: Sandbox) -> scripts.Notes:
        noted = sandbox.peek(scripts.notes_path(sandbox.layout))
        return scripts.read_notes(noted.content.data if noted else b"", "")

    def _files(
        self, outcome: Outcome, layout: Layout, brief: Brief, fixtures: Mapping[str, bytes]
    ) -> dict[str, Output]:
        captured = dict(outcome.captured)
        for number, path in enumerate(brief.probed):
            found = captured.get(scripts.kept_path(layout, number)) or captured.get(path)
            # A fixture that is still as we laid it was not made by this run.
            is_untouched = found and path in fixtures and found.content == Output(fixtures[path])
            captured[path] = None if is_untouched else found
        return {
            path: self._capped(file.content) for path, file in captured.items() if file and path[0] != "/"
        }

    def _capped(self, output: Output) -> Output:
        most = self.prepared.target.sandbox.max_output
        return (
            output if len(output.data) <= most else replace(output, data=output.data[:most], truncated=True)
        )


def as_variable(output: bytes) -> bytes:
    return output[:_MOST_IN_A_VARIABLE].replace(b"\0", b"")


def _inputs(layout: Layout, brief: Brief) -> tuple[dict[str, str], dict[str, bytes]]:
    """The payload and the previous output, as variables and the files that they name."""
    variables = {**brief.variables, "NYX_PAYLOAD_PATH": f"{layout.scratch}/payload"}
    files = {variables["NYX_PAYLOAD_PATH"]: brief.payload.data if brief.payload else b""}
    if brief.previous_output is not None:
        variables["NYX_PREV_OUTPUT"] = to_text(as_variable(brief.previous_output))
        variables["NYX_PREV_OUTPUT_PATH"] = f"{layout.scratch}/previous-output"
        files[variables["NYX_PREV_OUTPUT_PATH"]] = brief.previous_output
    return variables, files
