"""The API as a command uses it: with signal handlers, a terminal, and the process to itself."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from nyx_orch.orchestrator import api
from nyx_orch.orchestrator.cli.interrupts import Interrupts
from nyx_orch.orchestrator.cli.memory import lasting_objects
from nyx_orch.orchestrator.cli.output import tell
from nyx_orch.orchestrator.execute.schedule.descriptors import allow_many_descriptors
from nyx_orch.orchestrator.report.outputs import Outputs
from nyx_orch.orchestrator.report.records.merge import suite_digest
from nyx_orch.orchestrator.report.reporter import Reporter


class CommandSession(api.Session):
    interrupts: Interrupts
    # For --watch: whether files were edited since the specs were read.
    is_outdated: Callable[[], bool] | None = None

    def tell(self, text: str) -> None:
        tell(text)

    def report(
        self,
        events: Iterable[api.Event],
        outputs: Outputs,
        cases: Sequence[api.Case],
        of_all_shards: Sequence[api.Case] = (),
        shard: tuple[int, int] | None = None,
        selection: str = "",
    ) -> int:
        """Run with the events going to the terminal, the record and the reports. Gives the exit code."""
        subjects = [case.subject for case in cases]
        suite = suite_digest(case.subject.label for case in of_all_shards or cases)
        with Reporter(outputs, subjects=subjects, shard=shard, suite=suite, selection=selection) as reporter:
            self.interrupts.stop_unwinding()
            for event in () if self.cancel.is_set() else events:
                reporter.handle(event)
            if self.interrupts.received:
                return reporter.close(f"interrupted by {self.interrupts.received.name}")
            if self.is_outdated and self.is_outdated():
                return reporter.close("files were edited meanwhile")
            return reporter.close("--fail-fast" if self.cancel.is_set() else None)


@contextmanager
def open_session(permissions: api.Permissions, backend: api.BackendOptions) -> Iterator[CommandSession]:
    allow_many_descriptors()
    session = CommandSession(permissions, backend)
    with Interrupts(session.cancel) as session.interrupts, session:
        try:
            yield session
        finally:
            session.interrupts.stop_unwinding()


def load(paths: Sequence[str], permissions: api.Permissions, overrides: api.Overrides) -> list[api.Case]:
    with lasting_objects():
        return api.load(paths, permissions, overrides)


def load_one(
    path: str, name: str | None, permissions: api.Permissions, variables: Mapping[str, object]
) -> api.Case:
    cases = load([path], permissions, api.Overrides(variables))
    cases = api.select(cases, api.Selection(names=(name,) if name else ()))
    if len(cases) > 1:
        labels = "".join(f"\n  {case.subject.label}" for case in cases[:20])
        raise api.Refused(f"there are {len(cases)} specs; choose one with --name:{labels}")
    return cases[0]
