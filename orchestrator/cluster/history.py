"""On the client: all that needs git. A worker gets no .git, so earlier trees are written here and sent."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from nyx_orch.orchestrator.baselines.archive import Archive, Pin
from nyx_orch.orchestrator.baselines.repository import MayRead
from nyx_orch.orchestrator.baselines.trees import trees_under_test, wanted_revisions
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.results import Revision, Variant
from nyx_orch.orchestrator.spec.model import Case
from nyx_orch.orchestrator.spec.permissions import Permissions
from nyx_orch.orchestrator.spec.problems import InvalidSpecs


@dataclass(frozen=True)
class Rewound:
    stand_ins: dict[Path, Path] = field(default_factory=dict)
    # The copies of the repositories that hold them.
    tops: tuple[Path, ...] = ()
    # Why they could not be written. That matters only if the baseline has to run.
    failure: str | None = None


class History:
    def __init__(self, permissions: Permissions, cancel: threading.Event) -> None:
        self._permissions = permissions
        self._archive = Archive(cancel)

    def check(self, cases: Sequence[Case]) -> None:
        """Raises `InvalidSpecs` with every revision that is not there."""
        problems = []
        for case in cases:
            try:
                self._pins(case)
            except HistoryError as error:
                problems.append(case.problem(("baseline", "git"), error.message, error.mend))
        if problems:
            raise InvalidSpecs(problems)

    def revisions(self, case: Case) -> tuple[Revision, ...]:
        today = self._archive.checked_out(trees_under_test(case.current), self._may_read(case))
        then = (
            Revision(variant=Variant.BASELINE, repo=pin.tree.name, commit=pin.commit)
            for pin in self._pins(case)
        )
        return (*today, *then)

    def rewound(self, case: Case) -> Rewound:
        try:
            tops = {pin: self._archive.write(pin, self._may_read(case)) for pin in self._pins(case)}
        except (HistoryError, OSError) as error:
            return Rewound(failure=str(error))
        return Rewound({pin.tree.path: top / pin.part for pin, top in tops.items()}, tuple(tops.values()))

    def _pins(self, case: Case) -> tuple[Pin, ...]:
        if case.baseline is None or case.baseline.git is None:
            return ()
        wanted = wanted_revisions(case.baseline.target, case.baseline.git, case.document.source.folder)
        return self._archive.pins(wanted, self._may_read(case))

    def _may_read(self, case: Case) -> MayRead:
        return partial(self._permissions.may_read, spec_folder=case.document.source.folder)
