"""Turn a spec's baseline into an undo that can be reviewed, and that needs no history."""

from dataclasses import dataclass

from nyx_orch.orchestrator.baselines.edits import Edits
from nyx_orch.orchestrator.baselines.pieces import candidates, joined
from nyx_orch.orchestrator.baselines.undo import Undo
from nyx_orch.orchestrator.execute.proof.find_fix import Found, find_fix
from nyx_orch.orchestrator.execute.proof.search import run_earlier
from nyx_orch.orchestrator.execute.proof.smallest_undo import UndoSearch
from nyx_orch.orchestrator.execute.proof.trials import Trials
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.results import Fix, Verdict, name_fixes

_MOST_PLACES = 20


class NotPinned(Exception):
    def __init__(self, message: str, still_fires: bool = False) -> None:
        super().__init__(message)
        self.still_fires = still_fires


@dataclass(frozen=True)
class Pinned:
    edits: Edits
    needs_vars: bool
    fixes: tuple[Fix, ...]
    # The definitions whose old form was put back.
    restored: tuple[str, ...] = ()


def pin(trials: Trials) -> Pinned:
    """Raises `NotPinned`."""
    baseline = trials.case.baseline
    assert baseline
    today = trials.decide(trials.run(None), baseline_confirmed=True)
    if today.verdict is not Verdict.NOT_CONFIRMED:
        message = f"today's code is {today.verdict}, so there is no fix to undo: {today.message}"
        raise NotPinned(message, still_fires=today.verdict is Verdict.CONFIRMED)
    try:
        undo, fixes = _written_undo(trials) if baseline.undo else _found_undo(trials)
        for with_vars in (False, True) if baseline.has_vars else (False,):
            search = UndoSearch(trials, with_vars)
            if candidate := search.first_of(candidates(undo)):
                smallest = search.shrunk(candidate)
                return Pinned(joined(smallest.pieces), with_vars, fixes, smallest.restored)
        raise NotPinned(_nothing_fires(undo, fixes))
    except (HistoryError, OSError) as error:
        raise NotPinned(str(error)) from None


def _written_undo(trials: Trials) -> tuple[Undo, tuple[Fix, ...]]:
    return trials.baselines.written_undo(), Found(trials.baselines.undone_commits).describe()


def _found_undo(trials: Trials) -> tuple[Undo, tuple[Fix, ...]]:
    old = trials.decide(run_earlier(trials, trials.baselines.old)[1])
    if old.verdict is not Verdict.CONFIRMED:
        raise NotPinned(f"the baseline is {old.verdict}: {old.message}. To name the fix, pass --commit REV")
    if not (found := find_fix(trials, old)):
        raise NotPinned("no commit stops it from firing. To name the fix, pass --commit REV")
    return found.undo(trials.baselines), found.describe()


def _nothing_fires(undo: Undo, fixes: tuple[Fix, ...]) -> str:
    touched = dict.fromkeys([*(each.path for each in undo.fixed_files), *undo.edits])
    lines = [
        f"today's code does not fire with any part of {name_fixes(fixes)} undone. That touched:",
        *(f"  {undo.name(path)}" for path in list(touched)[:_MOST_PLACES]),
        *undo.missed[:_MOST_PLACES],
        "Check that the spec can still see the bug, and undo today's guard with {file, replace, with}.",
    ]
    return "\n".join(lines)
