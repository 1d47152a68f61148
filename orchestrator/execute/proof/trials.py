"""Put one case to today's code or to a baseline, wherever its passes run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from msgspec import Struct

from nyx_orch.backends.contract import Lane
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.baselines.code import Code
from nyx_orch.orchestrator.baselines.history.repository import MissingHistory
from nyx_orch.orchestrator.baselines.source import Baselines
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.passes.run import MapPasses
from nyx_orch.orchestrator.execute.passes.trial import RunTrial, Trial, not_started, run_trial
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.judge.verdict import Decision, decide
from nyx_orch.orchestrator.results import Reason, Role, Run, Variant, Verdict
from nyx_orch.orchestrator.spec.case import Case


class Trials(Struct, frozen=True):
    case: Case
    baselines: Baselines
    run_trial: RunTrial
    # Tells the user of progress.
    note: Callable[[str], None]

    @classmethod
    def here(cls, job: Job, map_passes: MapPasses = map) -> Self:
        on_this_machine = partial(run_trial, job, map_passes=map_passes)
        return cls(job.case, job.baselines, on_this_machine, job.current.run_context.note)

    def run(
        self, code: Code | None, role: Role | None = None, only: int | None = None, is_repeat: bool = False
    ) -> list[Run]:
        """The controls and triggers, or the passes of one role. No `code` means today's.

        Raises `MissingHistory`.
        """
        trial = Trial(roles=(role,) if role else Trial().roles, only=only, is_repeat=is_repeat)
        if code is None:
            return self.run_trial(trial)
        trial = replace(trial, variant=Variant.BASELINE, with_vars=code.with_vars)
        try:
            with self.baselines.open(code) as stand_ins:
                runs = self.run_trial(replace(trial, stand_ins=stand_ins))
        except MissingHistory:
            raise
        except HistoryError as error:
            return not_started(trial, str(error))
        return [replace(run, left_out=stand_ins.left_out) for run in runs]

    def decide(self, runs: Sequence[Run], baseline_confirmed: bool = False) -> Decision:
        if not runs and self.case.current.allows_every_role:
            return Decision(Verdict.NOT_CONFIRMED, Reason.ORACLE_SILENT, "the rule allows every role")
        return decide(
            runs,
            is_chain=self.case.lane is Lane.CHAIN,
            has_witness=not self.case.current.needs_control,
            baseline_confirmed=baseline_confirmed,
        )
