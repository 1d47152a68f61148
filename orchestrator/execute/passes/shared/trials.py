"""A spec's trials on a shared environment, and its leaving."""

from functools import partial

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.cancel import stop_if_cancelled
from nyx_orch.orchestrator.clock import Deadline
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.passes.run import NOT_RUN, in_turn, plan_passes, until_it_fires
from nyx_orch.orchestrator.execute.passes.runner import PassPlan
from nyx_orch.orchestrator.execute.passes.shared import doubts
from nyx_orch.orchestrator.execute.passes.shared.environment import SharedEnvironment, SpecState
from nyx_orch.orchestrator.execute.passes.shared.running_copy import RunningCopy
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.judge.verdict import control_stands
from nyx_orch.orchestrator.results import Reason, Role, Run, Variant, Verdict

_LOST = "contact with a service was lost"


def run_shared(job: Job, variant_plan: VariantPlan, plans: list[PassPlan]) -> list[Run]:
    """There are none if there is a doubt already, so that no pass here could count."""
    shared = SharedEnvironment.of(job.current)
    with shared.lock:
        state = shared.states.setdefault(_label_of(job), SpecState())
        state.doubt = state.doubt or doubts.beforehand(job)
        if not state.doubt:
            try:
                return _SharedTrial(job, replace(variant_plan, is_shared=True), shared, state).run(plans)
            except NOT_RUN:
                stop_if_cancelled(job.current.run_context.cancel)
                state.doubt = _LOST
    return []


def start_ahead(job: Job, baseline: VariantPlan) -> None:
    shared = SharedEnvironment.of(job.current)
    shared.baseline(shared.states.setdefault(_label_of(job), SpecState()), replace(baseline, is_shared=True))


def hand_over(job: Job, gives_up: bool) -> None:
    """Leave the environment fit for the next spec."""
    shared = SharedEnvironment.of(job.current)
    with shared.lock:
        state = shared.states.get(_label_of(job), SpecState())
        if state.has_run and (gives_up or state.needs_restart or state.doubt):
            shared.retire()
        if gives_up:
            state.settled = None


def leave(job: Job) -> str:
    """Wait out `settle`, while other specs go on. Returns why the spec's result is in doubt, if it is."""
    shared, label = SharedEnvironment.of(job.current), _label_of(job)
    cancel = job.current.run_context.cancel
    state = shared.states.get(label, SpecState(doubt=_LOST))
    while state.settled and not state.doubt and (left := state.settled.left()) > 0:
        cancel.wait(max(left, 0.01))
        stop_if_cancelled(cancel)
    with shared.lock:
        try:
            return state.doubt or next(doubts.afterwards(state), "")
        except NOT_RUN:
            stop_if_cancelled(cancel)
            return _LOST
        finally:
            shared.states.pop(label, None)
            shared.close_unused()


def _label_of(job: Job) -> str:
    """To the environment, a spec that --watch runs again is another one."""
    return f"{job.case.subject.label} {job.current.run_context.runs}"


class _SharedTrial:
    """The passes of one trial."""

    def __init__(
        self, job: Job, variant_plan: VariantPlan, shared: SharedEnvironment, state: SpecState
    ) -> None:
        self._case, self._variant_plan, self._shared, self._state = job.case, variant_plan, shared, state
        self._label, self._target = _label_of(job), variant_plan.target
        self._is_today = variant_plan.variant is Variant.CURRENT
        self._controls = plan_passes(self._target, Role.CONTROL)
        # Only a baseline shows that the trigger still fires after what was written. A witness asks for less.
        self._is_unproved = job.case.subject.expected is Verdict.CONFIRMED or not job.case.baseline

    def run(self, plans: list[PassPlan]) -> list[Run]:
        if self._target.environment.reuse:
            plans = [*self._controls, *(plan for plan in plans if plan.role is not Role.CONTROL)]
        elif self._is_unproved:
            # Its own control may use up what the trigger needs.
            plans = sorted(plans, key=lambda plan: plan.role is Role.CONTROL)
        state = self._state
        is_first, state.has_run = not state.has_run, True
        runs = self._run_on(copy := self._copy(), plans)
        if is_first and self._may_be_stale(copy, runs):
            self._shared.states[self._label] = self._state = SpecState(has_run=True)
            self._shared.retire()
            runs = self._run_on(self._copy(), plans)
        return sorted(runs, key=lambda run: run.role is not Role.CONTROL)

    def _copy(self) -> RunningCopy:
        if self._is_today:
            return self._shared.today(self._state, self._variant_plan)
        copy = self._shared.baseline(self._state, self._variant_plan)
        if not (self._state.today or self._case.only_baseline):
            self._doubt(_LOST)
        elif self._state.today and copy.environment:
            self._catch_up(copy, self._state.today)
        return copy

    def _catch_up(self, baseline: RunningCopy, today: RunningCopy) -> None:
        """A proof counts only after what today's code has been through, such as the deletion of a row."""
        missed = [key for key in (today.times - baseline.times).elements() if key[0] != self._label]
        seconds = 0.0
        for key in missed:
            theirs, plan = today.history[key]
            run = baseline.run(key[0], replace(theirs, target=replace(theirs.target, settle=0)), plan)
            seconds += run.duration
            if self._is_harmed_by(run):
                self._doubt("an earlier spec's trigger may have changed the baseline's data")
        # From here on, starting again costs less than catching up.
        self._state.needs_restart |= seconds > today.seconds_to_start

    def _run_on(self, copy: RunningCopy, plans: list[PassPlan]) -> list[Run]:
        was_used = bool(copy.history)
        run_one = partial(self._run_pass, copy)
        runs = list(
            in_turn(
                plans, lambda plan: until_it_fires(run_one(plan), partial(run_one, plan), self._case.attempts)
            )
        )
        if was_used and any(run.role is Role.CONTROL and not control_stands(run) for run in runs):
            self._doubt("the control failed or fired")
        if triggers := [run for run in runs if run.role is Role.TRIGGER and run.steps]:
            self._check_after(copy, triggers, was_used, has_controls=len(triggers) < len(runs))
        return runs

    def _run_pass(self, copy: RunningCopy, plan: PassPlan) -> Run:
        state, is_watched = self._state, self._is_today and plan.role is Role.TRIGGER
        if is_watched and state.logged_before is None:
            state.logged_before = copy.logs()
        run = copy.run(self._label, self._variant_plan, plan)
        if is_watched and copy.environment and not run.fired:
            services = copy.environment.services.values()
            if plan.awaits_death:
                state.settled = Deadline(self._target.settle, lambda: [each.pid for each in services])
            state.went_through |= run.clean
            self._doubt(doubts.lockout(run))
        if copy.environment and not run.steps and run.faults[0].reason is Reason.ENVIRONMENT_FAILED:
            self._doubt(run.problem.partition(":")[0])
        state.needs_restart |= self._is_harmed_by(run)
        return run

    def _check_after(
        self, copy: RunningCopy, triggers: list[Run], was_used: bool, has_controls: bool
    ) -> None:
        """A lockout looks like a rejection. These passes only raise doubts, so no result keeps them."""
        fired = next((run for run in triggers if run.fired), None)
        # A baseline that fires again is not locked out, and was seen to keep nothing that fires.
        is_checked = fired and not (
            self._is_today or has_controls or self._target.oracle.sample.needs.effects
        )
        for plan in () if is_checked else self._controls:
            run = self._run_pass(copy, plan)
            if not control_stands(run) or run.rejected or run.faults:
                self._doubt(f"the control {'fired' if run.fired else 'failed'} after the trigger")
        is_refused = any(run.rejected and not run.is_own_control for run in triggers)
        if was_used and is_refused and not (self._controls or self._target.has_witness):
            self._doubt("nothing shows that the way to the bug was still open")
        # An effect may have been a late one of an earlier pass, which would not come twice.
        if fired and self._target.oracle.sample.needs.effects:
            again = partial(self._run_pass, copy, plan_passes(self._target, Role.TRIGGER)[fired.index])
            if not until_it_fires(again(), again, self._case.attempts).fired:
                self._doubt("the trigger fired only once")

    def _may_be_stale(self, copy: RunningCopy, runs: list[Run]) -> bool:
        """A firing that was not expected goes to a fresh environment anyway."""
        triggers = [run for run in runs if run.role is Role.TRIGGER]
        expects_the_bug = self._case.subject.expected is Verdict.CONFIRMED
        if self._target.environment.reset or (any(run.fired for run in triggers) and not expects_the_bug):
            return False
        if self._is_unproved and copy.writers - {self._label}:
            return True
        return any(copy.was_asked_before(self._target, run) for run in triggers)

    def _is_harmed_by(self, run: Run) -> bool:
        return not self._target.environment.reset and doubts.may_have_done_harm(run)

    def _doubt(self, why: str) -> None:
        self._state.doubt = self._state.doubt or why
