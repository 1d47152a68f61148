"""The way into this package, for code that knows nothing of asyncio or Dask."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from nyx_orch.orchestrator.baselines.history.archive import Archive
from nyx_orch.orchestrator.baselines.source import Baselines
from nyx_orch.orchestrator.cluster.client.bundle import Packer
from nyx_orch.orchestrator.cluster.client.dispatch import ClusterListener, Dispatcher
from nyx_orch.orchestrator.cluster.client.link import SchedulerLink
from nyx_orch.orchestrator.cluster.messages import Terms
from nyx_orch.orchestrator.execute.schedule.caps import Caps
from nyx_orch.orchestrator.options import Cluster
from nyx_orch.orchestrator.spec.case import Case
from nyx_orch.orchestrator.spec.problems import InvalidSpecs


@contextmanager
def prepare(
    cluster: Cluster, terms: Terms, cases: Sequence[Case], caps: Caps, cancel: threading.Event
) -> Iterator[Callable[[ClusterListener], None]]:
    """Connect, and yield the function that runs the cases. Raises `Refused`."""
    archive, baselines, problems = Archive(cancel), [], []
    for case in cases:
        try:
            baselines.append(Baselines(case, archive, terms.permissions))
        except InvalidSpecs as invalid:
            problems += invalid.problems
    if problems:
        raise InvalidSpecs(problems)
    with asyncio.Runner() as loop:
        link, packer = SchedulerLink(), Packer(terms, cancel)
        loop.run(link.open(cluster))
        try:
            loop.run(link.check_versions())
            yield lambda listener: loop.run(
                Dispatcher(link, packer, caps, cluster.patience, listener).run(baselines)
            )
        finally:
            loop.run(link.close())
