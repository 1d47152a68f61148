"""What a command needs to run specs, opened in one place and closed however it ends."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

from nyx_orch.backends.contract import Needs
from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.selection import Selector
from nyx_orch.orchestrator.cli.errors import Refused
from nyx_orch.orchestrator.cli.interrupts import Interrupts
from nyx_orch.orchestrator.cli.options.common import BackendOptions
from nyx_orch.orchestrator.cli.specs import refusal
from nyx_orch.orchestrator.credentials import add_credentials
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.passes.trial import Trial, run_trial
from nyx_orch.orchestrator.execute.plan.planner import Planner
from nyx_orch.orchestrator.execute.proof.trials import Trials
from nyx_orch.orchestrator.execute.resources.run_context import RunContext
from nyx_orch.orchestrator.execute.schedule.descriptors import allow_many_descriptors
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.report.printable import printable_json
from nyx_orch.orchestrator.report.terminal.streams import Stream
from nyx_orch.orchestrator.results import Run
from nyx_orch.orchestrator.spec.model import Case
from nyx_orch.orchestrator.spec.problems import InvalidSpecs


def tell(text: str) -> None:
    """Masked, on stderr, which may be closed."""
    Stream(sys.stderr).show([[(line, "")] for line in REDACTOR.text(text).split("\n")])


def say(document: object, lines: Iterable[str], stdout_format: str) -> None:
    """A command's answer on stdout: the document as JSON, or else the lines."""
    stream = Stream(sys.stdout)
    if stdout_format == "json":
        with suppress(OSError):
            stream.write_all([printable_json(json.dumps(document, indent=2).encode()), b"\n"])
    else:
        stream.show([(REDACTOR.text(line), "")] for line in lines)
    if stream.error and not isinstance(stream.error, BrokenPipeError):
        raise Refused(f"the answer could not be written: {stream.error.strerror}")


@dataclass
class Session:
    interrupts: Interrupts
    planner: Planner
    jobs: Sequence[Job] = ()

    def plan(self, cases: Sequence[Case]) -> list[Job]:
        try:
            self.jobs = jobs = self.planner.plan(cases)
            return jobs
        except InvalidSpecs as invalid:
            raise refusal(invalid) from None
        except (SandboxError, OSError) as error:
            raise Refused(f"the run could not be prepared: {error}") from None

    def trials(self, job: Job) -> Trials:
        """For a command that prints its decisions itself, which may quote a credential of a pass."""

        def masked(trial: Trial) -> list[Run]:
            add_credentials(REDACTOR, runs := run_trial(job, trial))
            return runs

        return replace(Trials.here(job), run_trial=masked)

    def send_notes_to(self, note: Callable[[str], None]) -> None:
        self.planner.run_context.on_note = note


@contextmanager
def open_session(permissions: Permissions, backend_flags: BackendOptions) -> Iterator[Session]:
    allow_many_descriptors()
    with Interrupts() as interrupts, ExitStack() as closing:
        run_context = RunContext(interrupts.cancel, tell)
        closing.callback(run_context.close)
        selector = closing.enter_context(
            Selector(needs_of(permissions, backend_flags), backend_flags.minimum)
        )
        closing.callback(interrupts.stop_unwinding)
        yield Session(interrupts, Planner(selector, run_context, permissions, backend_flags.pinned))


def needs_of(permissions: Permissions, backend_flags: BackendOptions) -> Needs:
    return Needs(
        image=backend_flags.image,
        allow_install=permissions.install,
        allow_open_network=permissions.open_network,
    )
