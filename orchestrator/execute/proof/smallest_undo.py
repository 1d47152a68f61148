"""Find a small part of a fix whose undoing makes today's code fire, while the controls work."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.baselines.code import Code
from nyx_orch.orchestrator.baselines.pieces import Candidate, Pieces, is_sound, joined
from nyx_orch.orchestrator.execute.proof.trials import Trials
from nyx_orch.orchestrator.results import Reason, Role, Run, Verdict

# Each try runs the whole spec.
_MOST_CANDIDATES = 40
_MOST_TRIES = 100
_MOST_TIMEOUTS = 2


@dataclass
class UndoSearch:
    trials: Trials
    with_vars: bool = False
    # The runs of each set of pieces.
    tried: dict[Pieces, list[Run]] = field(default_factory=dict)

    def first_of(self, candidates: Iterable[Candidate]) -> Candidate | None:
        """The first that fires."""
        for each in islice(candidates, _MOST_CANDIDATES):
            if self._has_waited_enough():
                break
            if self.fires(each.pieces):
                return each
        return None

    def shrunk(self, candidate: Candidate) -> Candidate:
        """Leave out ever shorter runs of its pieces, for as long as it fires."""
        pieces, size = candidate.pieces, len(candidate.pieces) // 2
        while size and len(self.tried) < _MOST_TRIES and not self._has_waited_enough():
            rests = (pieces[:at] + pieces[at + size :] for at in reversed(range(0, len(pieces), size)))
            if smaller := next(
                (rest for rest in rests if rest and is_sound(rest) and self.fires(rest)), None
            ):
                pieces, size = smaller, min(size, len(smaller) // 2)
            else:
                size //= 2
        return replace(candidate, pieces=pieces)

    def fires(self, pieces: Pieces) -> bool:
        trials = self.trials
        if pieces not in self.tried:
            code = Code(edits=joined(pieces), with_vars=self.with_vars)
            runs = trials.run(code, Role.TRIGGER)
            # Most tries change nothing that the triggers see, and then the controls cannot matter.
            if any(run.fired or not run.clean for run in runs):
                runs = [*trials.run(code, Role.CONTROL), *runs]
            self.tried[pieces] = runs
            count = f"{len(pieces)} hunk{'s' * (len(pieces) > 1)}"
            outcome = "fires" if trials.decide(runs).verdict is Verdict.CONFIRMED else "proves nothing"
            trials.note(f"{trials.case.subject.label}: try {len(self.tried)}, with {count} undone, {outcome}")
        return trials.decide(self.tried[pieces]).verdict is Verdict.CONFIRMED

    def _has_waited_enough(self) -> bool:
        faults = (fault for runs in self.tried.values() for run in runs for fault in run.faults)
        return sum(fault.reason is Reason.TIMED_OUT for fault in faults) >= _MOST_TIMEOUTS
