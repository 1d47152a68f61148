"""The way into this package, for code that knows nothing of asyncio or Dask."""

import asyncio
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from nyx_orch.orchestrator.baselines.history.archive import Archive
from nyx_orch.orchestrator.baselines.source import Baselines
from nyx_orch.orchestrator.cluster.client.bundle import Packer
from nyx_orch.orchestrator.cluster.client.dispatch import ClusterListener, Dispatcher
from nyx_orch.orchestrator.cluster.client.link import Endpoint, SchedulerLink
from nyx_orch.orchestrator.cluster.messages import Terms
from nyx_orch.orchestrator.execute.schedule.caps import Caps
from nyx_orch.orchestrator.spec.model import Case
from nyx_orch.orchestrator.spec.problems import InvalidSpecs


@dataclass(frozen=True)
class ClusterRun:
    loop: asyncio.Runner
    link: SchedulerLink
    packer: Packer
    cases: Sequence[Baselines]

    def run(self, caps: Caps, patience: float, listener: ClusterListener) -> None:
        self.loop.run(Dispatcher(self.link, self.packer, caps, patience, listener).run(self.cases))


@contextmanager
def prepare(
    endpoint: Endpoint, terms: Terms, cases: Sequence[Case], cancel: threading.Event
) -> Iterator[ClusterRun]:
    """Nothing runs yet. Raises `InvalidSpecs` or `ClusterError`."""
    archive, baselines, problems = Archive(cancel), [], []
    for case in cases:
        try:
            baselines.append(Baselines(case, archive, terms.permissions))
        except InvalidSpecs as invalid:
            problems += invalid.problems
    if problems:
        raise InvalidSpecs(problems)
    with asyncio.Runner() as loop:
        link = loop.run(SchedulerLink.open(endpoint))
        try:
            loop.run(link.check_versions())
            yield ClusterRun(loop, link, Packer(terms, cancel), baselines)
        finally:
            loop.run(link.close())
