"""Find a small part of a fix whose undoing makes today's code fire, while the controls work."""

from dataclasses import dataclass, field, replace
from itertools import islice

from nyx_orch.orchestrator.baselines.pieces import Candidate, Pieces, candidates, is_sound, joined
from nyx_orch.orchestrator.baselines.source import Code
from nyx_orch.orchestrator.baselines.undo import Undo
from nyx_orch.orchestrator.execute.proof.trials import Trials
from nyx_orch.orchestrator.results import Verdict

# Each try runs the whole spec.
_MOST_CANDIDATES = 40
_MOST_TRIES = 100


@dataclass
class UndoSearch:
    trials: Trials
    with_vars: bool = False
    _fired: dict[Pieces, bool] = field(default_factory=dict)

    def first_that_fires(self, undo: Undo) -> Candidate | None:
        return next(
            (each for each in islice(candidates(undo), _MOST_CANDIDATES) if self.fires(each.pieces)), None
        )

    def shrunk(self, candidate: Candidate) -> Candidate:
        """Leave out ever shorter runs of its pieces, for as long as it fires."""
        pieces, size = candidate.pieces, len(candidate.pieces) // 2
        while size and len(self._fired) < _MOST_TRIES:
            rests = (pieces[:at] + pieces[at + size :] for at in reversed(range(0, len(pieces), size)))
            if smaller := next(
                (rest for rest in rests if rest and is_sound(rest) and self.fires(rest)), None
            ):
                pieces, size = smaller, min(size, len(smaller) // 2)
            else:
                size //= 2
        return replace(candidate, pieces=pieces)

    def fires(self, pieces: Pieces) -> bool:
        if pieces not in self._fired:
            decision = self.trials.decide(
                self.trials.run(Code(edits=joined(pieces), with_vars=self.with_vars))
            )
            self._fired[pieces] = decision.verdict is Verdict.CONFIRMED
            count = f"{len(pieces)} hunk{'s' * (len(pieces) > 1)}"
            self.trials.note(
                f"{self.trials.case.subject.label}: with {count} undone it is {decision.verdict}"
            )
        return self._fired[pieces]
