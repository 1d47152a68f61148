"""Show that a commit's tests would notice the loss of its fix: choose tests and an undo, then verify."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.baselines.code import Code
from nyx_orch.orchestrator.baselines.edits import as_patch
from nyx_orch.orchestrator.baselines.pieces import Candidate, candidates, joined, with_old_files
from nyx_orch.orchestrator.baselines.undo import Undo
from nyx_orch.orchestrator.conditions import named_tests
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.passes.run import MapPasses
from nyx_orch.orchestrator.execute.proof.patch_files import (
    PatchFile,
    patch_files,
    with_patches,
    written_baseline,
)
from nyx_orch.orchestrator.execute.proof.pin import NotPinned, Pinned
from nyx_orch.orchestrator.execute.proof.smallest_undo import UndoSearch
from nyx_orch.orchestrator.execute.proof.trials import Trials
from nyx_orch.orchestrator.execute.proof.verify import result_of, verify
from nyx_orch.orchestrator.existing_tests import findings
from nyx_orch.orchestrator.existing_tests.draft import Draft
from nyx_orch.orchestrator.existing_tests.runner_tests import choose
from nyx_orch.orchestrator.existing_tests.support_code import without_support
from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.judge.verdict import Decision
from nyx_orch.orchestrator.observations import TestResult, TestStatus
from nyx_orch.orchestrator.results import Reason, Result, Role, Run, Variant, Verdict
from nyx_orch.orchestrator.spec.case import Case

_NO_PROOF_YET = (Reason.BASELINE_NOT_CONFIRMED, Reason.UNDO_FAILED)
_CANNOT_RUN = (TestStatus.MISSING, TestStatus.ERROR)
_MAY_HAVE_FAILED = (TestStatus.FAILED, TestStatus.TIMED_OUT, TestStatus.UNFINISHED, TestStatus.NOT_RUN)
_MOST_CHOICES = 4
_COMPILED = {".c", ".cc", ".cpp", ".h", ".hpp", ".pxd", ".pxi", ".pyx", ".rs"}


@dataclass(frozen=True)
class Proved:
    result: Result
    # For a proof: its patch and its spec, by file name.
    files: dict[str, str] = field(default_factory=dict)


@dataclass
class Prover:
    draft: Draft
    job: Job
    plan: Callable[[Case], Job]
    map_passes: MapPasses
    # The user named the tests, so none may be left out.
    are_named: bool
    # A patch that is kept should be small, so that it can be read and goes on fitting.
    is_kept: bool
    _patches: list[PatchFile] = field(default_factory=list)
    _pinned: Pinned | None = None

    def prove(self) -> Proved:
        began, draft = time.monotonic(), self.draft
        try:
            result = self._of_a_runner() if draft.runner else self._result()
        except (HistoryError, NotPinned, OSError) as error:
            result = self._decided(findings.cannot_undo(draft, [str(error)]))
        result = replace(result, subject=self.job.case.subject, duration=time.monotonic() - began)
        if result.verdict is not Verdict.FIXED or not self._pinned:
            return Proved(findings.with_left_out(result, self.draft))
        spec = self.draft.text(written_baseline(self.job.case, self._pinned, self._patches))
        files = {each.name: each.text for each in self._patches} | {f"{draft.name}.yaml": spec}
        return Proved(
            findings.with_left_out(findings.proved(result, self.draft, self._pinned), self.draft), files
        )

    def _of_a_runner(self) -> Result:
        """Only a run tells what its tests are called."""
        draft = self.draft
        if not (draft.tests or any(each.before != each.after for each in draft.texts)):
            return self._decided(findings.no_test(draft))
        self._choose(replace(draft, tests=()))
        trials = self._trials(self.job)
        trials.note(f"{draft.name}: running the runner, to find its tests")
        runs = trials.run(None, Role.TRIGGER)
        if not (ran := _have(runs, *set(TestStatus) - {TestStatus.TIMED_OUT, TestStatus.UNFINISHED})):
            return replace(self._decided(trials.decide(runs)), runs=tuple(runs))
        tests, controls = choose(draft.texts, sorted(ran), _have(runs, TestStatus.PASSED), draft.tests)
        if not tests:
            return self._decided(findings.none_was_run(draft, sorted(ran)))
        self._choose(replace(draft, tests=tests, controls=controls))
        return self._result()

    def _result(self) -> Result:
        if not self.draft.tests:
            return self._decided(findings.no_test(self.draft))
        undo = without_support(self.job.baselines.written_undo())
        first = next(candidates(undo), None)
        result = self._verified_with_working_tests(first)
        if result.reason in _NO_PROOF_YET:
            return self._searched(undo, first, result)
        return self._smaller(first, result) if first else result

    def _verified_with_working_tests(self, candidate: Candidate | None) -> Result:
        """Only a run shows which of the tests that were chosen by their source work here."""
        for _ in range(_MOST_CHOICES):
            result = self._verified(candidate)
            today = [run for run in result.runs if (run.variant, run.repeat) == (Variant.CURRENT, 0)]
            if result.verdict is Verdict.FIXED or (better := self._working(today)) == self.draft:
                break
            self._choose(better)
        return result

    def _working(self, today: list[Run]) -> Draft:
        draft = self.draft
        results = {run.role: named_tests.results_of(run) for run in today}
        triggers, controls = results.get(Role.TRIGGER, ()), results.get(Role.CONTROL, ())
        if not triggers:
            return draft
        draft = replace(draft, controls=tuple(_those_that_pass(draft.controls, controls)))
        broken = {
            name: own[0]
            for name in draft.tests
            if (own := _of(name, triggers)) and all(each.status in _CANNOT_RUN for each in own)
        }
        if self.are_named or len(broken) == len(draft.tests):
            return draft
        return replace(
            draft,
            tests=tuple(name for name in draft.tests if name not in broken),
            left_out=(*draft.left_out, *map(named_tests.describe, broken.values())),
        )

    def _searched(self, undo: Undo, first: Candidate | None, result: Result) -> Result:
        """The likeliest undo did not fire."""
        then = [run for run in result.runs if run.variant is Variant.BASELINE]
        trials = self._trials(self.job)
        if first and first.is_whole and then and trials.decide(then).verdict is Verdict.NOT_CONFIRMED:
            built = [undo.name(path) for path in undo.edits if path.suffix in _COMPILED]
            if built and not (self.draft.build or self.draft.runner):
                why = f"{built[0]} has to be compiled, and the tests ran with no --build"
                return findings.instead(result, findings.cannot_undo(self.draft, [why]))
            # A part of it could only fire by breaking something else.
            return findings.instead(result, findings.not_guarded(self.draft, then))
        if _have(then, TestStatus.TIMED_OUT) and (decision := findings.nearly(self.draft, then)):
            # Each further try with that test may take as long.
            return self._by_tests_not_reached(then) or findings.instead(result, decision)
        search = UndoSearch(trials)
        if first and then:
            search.tried[first.pieces] = then
        others = chain(islice(candidates(undo), 1, None), with_old_files(undo) if self.draft.runner else ())
        while found := search.first_of(others):
            if (again := self._verified(found)).reason not in _NO_PROOF_YET:
                return self._smaller(found, again)
        for pieces, runs in search.tried.items():
            if decision := findings.nearly(self.draft, runs):
                today = tuple(run for run in result.runs if run.variant is Variant.CURRENT)
                shown = replace(result, runs=(*today, *runs), undone=as_patch(joined(pieces), undo.base))
                return findings.instead(shown, decision)
        what = trials.decide(then).message if then else ""
        return findings.instead(result, findings.no_undo_fires(self.draft, undo, len(search.tried), what))

    def _by_tests_not_reached(self, then: Sequence[Run]) -> Result | None:
        """A proof by the tests after one that hung. Those of other files are less likely to hang too."""
        hung, waiting = min(_have(then, TestStatus.TIMED_OUT)), _have(then, TestStatus.NOT_RUN)
        draft = self.draft
        rest = [
            name
            for name in draft.tests
            if not named_tests.is_named(hung, name)
            and any(named_tests.is_named(each, name) for each in waiting)
        ]
        if self.are_named or not rest:
            return None
        elsewhere = [name for name in rest if not named_tests.is_named(name, hung.partition("::")[0])]
        why = f"{hung}, which hangs without the fix, and the tests beside it"
        self._choose(replace(draft, tests=tuple(elsewhere or rest), left_out=(why, *draft.left_out)))
        if (result := self._result()).verdict is Verdict.FIXED:
            return result
        self._choose(draft)
        return None

    def _choose(self, draft: Draft) -> None:
        self.draft = draft
        self.job = self.plan(draft.case(self.job.current.permissions))

    def _smaller(self, candidate: Candidate, result: Result) -> Result:
        # A smaller patch is not worth many slow tries.
        if findings.is_slow(result) or not (self.is_kept and result.verdict is Verdict.FIXED):
            return result
        before = self._pinned, self._patches
        smallest = UndoSearch(self._trials(self.job)).shrunk(candidate)
        if smallest != candidate and (again := self._verified(smallest)).verdict is Verdict.FIXED:
            return again
        self._pinned, self._patches = before
        return result

    def _verified(self, candidate: Candidate | None) -> Result:
        """With the very patch that would be saved. With no candidate, only today's code can decide."""
        job = self.job
        count = len(self.draft.tests)
        job.current.run_context.note(f"{self.draft.name}: running {count} test{'s' * (count > 1)}")
        if not candidate:
            result = verify(
                self._trials(self.plan(replace(job.case, baseline=None))), lambda: job.backend_used
            )
            is_silent = result.reason is Reason.UNPROVEN
            return replace(result, reason=Reason.UNDO_FAILED) if is_silent else result
        self._pinned = Pinned(joined(candidate.pieces), False, (self.draft.fix,), candidate.restored)
        self._patches = patch_files(job.case, self._pinned)
        patched = self.plan(with_patches(job.case, self._pinned, self._patches))
        result = verify(self._trials(patched), lambda: job.backend_used)
        if result.verdict is Verdict.FIXED and candidate.with_fix:
            with_fix = self._trials(job).run(Code(edits=joined(candidate.with_fix)), Role.TRIGGER)
            cured = _have(result.runs, TestStatus.FAILED) - _have(with_fix, *_MAY_HAVE_FAILED)
            # A whole old file may not even compile, and then there are no results.
            if not (cured & _have(with_fix, TestStatus.PASSED) if self.draft.runner else cured):
                return findings.guards_later_work(result)
        return result

    def _trials(self, job: Job) -> Trials:
        return Trials.here(job, self.map_passes)

    def _decided(self, decision: Decision) -> Result:
        result = result_of(self.job.case.subject, decision, self.job.backend_used)
        return replace(result, revisions=self.job.baselines.revisions)


def _have(runs: Sequence[Run], *statuses: TestStatus) -> set[str]:
    return {each.id for run in runs for each in named_tests.results_of(run) if each.status in statuses}


def _of(name: str, results: Sequence[TestResult]) -> list[TestResult]:
    return [each for each in results if named_tests.is_named(each.id, name)]


def _those_that_pass(names: Sequence[str], results: Sequence[TestResult]) -> Iterator[str]:
    for name in names:
        statuses = {each.status for each in _of(name, results)}
        # One that was not reached, after another hung, gets its turn in the next run.
        if statuses - {TestStatus.SKIPPED} in ({TestStatus.PASSED}, {TestStatus.NOT_RUN}):
            yield name
