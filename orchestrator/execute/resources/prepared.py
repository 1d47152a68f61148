"""Run the services' `prepare` commands once, and keep the views from which every pass then starts."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from nyx_orch.backends.contract import Layout, Outcome, RunOptions
from nyx_orch.backends.host.folders import remove_tree
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.contract import EnvironmentFailed, Ready
from nyx_orch.env_builder.environment import Environment
from nyx_orch.env_builder.local import ServiceLaunch
from nyx_orch.env_builder.readiness import last_lines
from nyx_orch.orchestrator.execute.resources.local_service import Given, launch_of, start
from nyx_orch.orchestrator.execute.resources.pass_context import PassContext
from nyx_orch.orchestrator.execute.resources.scope import Lifetime, Resource
from nyx_orch.orchestrator.spec.model import ServiceSpec
from nyx_orch.orchestrator.spec.templates.deferred import Deferred

T = TypeVar("T")

_PATIENCE = 300.0
_PREPARE, _RUN = "the `prepare` of {}", "{} (up for `prepare`)"
# What differs between these two comes from a pass. No character is the same in both.
_MADE_UP_PASSES = [
    {"canary": letter * 24, "unique": letter * 12, "callback_url": f"http://127.0.0.1:{port}"}
    for letter, port in (("a", 11111), ("b", 22222))
]


class Prepared:
    """A folder with the kept view and HOME of each service that took part."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._is_made = False
        self.failure: EnvironmentFailed | None = None
        self._given: dict[str, Given] = {}
        # How each command ended, which tells of limits and denials that it met.
        self.endings: dict[str, Outcome] = {}

    def make(self, context: PassContext) -> None:
        """Only the first call does the work. A command that failed is not tried again."""
        with self._lock:
            if not self._is_made:
                # An earlier try may have failed halfway, for want of a sandbox.
                for left in self._folder.iterdir():
                    remove_tree(left)
                self._given, self.endings = {}, {}
                try:
                    self._make(context)
                except EnvironmentFailed as failure:
                    self.failure = failure
                self._is_made = True

    def resume(self, launch: ServiceLaunch, given: Given) -> ServiceLaunch:
        """Have it start where the preparation left it, if it took part."""
        if not (before := self._given.get(launch.name)):
            return launch
        kept = self._folder / self._left_by(launch.name)
        new = {path for path, each in given.fixtures.items() if before.fixtures.get(path) != each}

        def options(layout: Layout) -> RunOptions:
            usual = launch.options(layout)
            return replace(
                usual,
                workspace=kept / "view",
                home=kept / "home",
                # The rest was laid in or taken out before `prepare`, which may have changed it since.
                hide=(),
                files={path: data for path, data in usual.files.items() if path in new or path[0] == "/"},
                links={path: target for path, target in usual.links.items() if path in new},
            )

        return replace(launch, options=options)

    def has_done(self, service: ServiceSpec) -> bool:
        """Whether it is a job whose work is in the kept views already."""
        return service.job and _RUN.format(service.name) in self.endings

    def _left_by(self, name: str) -> str:
        return next(each for each in (_RUN.format(name), _PREPARE.format(name)) if each in self.endings)

    def _make(self, of_a_pass: PassContext) -> None:
        spec = of_a_pass.target.environment
        with Environment(of_a_pass.environment.ports) as environment:
            context = replace(of_a_pass, environment=environment, callback=None)
            running = []
            for service in spec.in_order:
                if service.prepare:
                    self._run_prepare(service, context)
                if service.name in spec.up_for_prepare:
                    given = _given(service, context)
                    launch = self.resume(launch_of(service, context, given), given)
                    start(context, [self._kept(launch, _RUN.format(service.name))])
                    running.append((service.name, given))
            for name, given in reversed(running):
                if ending := (kept := environment.local[name]).death():
                    raise EnvironmentFailed(
                        f"{name} died during `prepare` ({ending}){last_lines(kept)}", name
                    )
                self._note(_RUN.format(name), name, given, kept.shut_down())

    def _run_prepare(self, service: ServiceSpec, context: PassContext) -> None:
        given, label = _given(service, context), _PREPARE.format(service.name)
        launch = self._kept(_prepare_launch(service, context, given), label)
        try:
            start(context, [launch])
        except EnvironmentFailed as failure:
            raise EnvironmentFailed(f"the `prepare` of {failure}", service.name) from None
        self._note(label, service.name, given, context.environment.local[service.name].stop())

    def _kept(self, launch: ServiceLaunch, label: str) -> ServiceLaunch:
        return replace(
            launch, options=lambda layout: replace(launch.options(layout), keep=self._folder / label)
        )

    def _note(self, label: str, name: str, given: Given, outcome: Outcome) -> None:
        if not (self._folder / label).is_dir():
            raise EnvironmentFailed(f"{label}: {'; '.join(outcome.refusals)}", name)
        self.endings[label], self._given[name] = outcome, given


@contextmanager
def open_prepared(context: PassContext) -> Iterator[Prepared]:
    run = context.variant_plan.run_context
    # Like a build, it is not used again once the sources may have been edited.
    key: tuple[object, ...] = "prepared", run.builds, context.backend, _digest(context)
    folder = partial(run.archive.tree, key, "prepared", Prepared)
    stand_ins = context.variant_plan.stand_ins
    if not (stand_ins.folders or stand_ins.files):
        # Today's lasts for the run. A baseline's goes when newer ones need the room, as its tree does.
        run.builds.get(Resource(Lifetime.RUN, key, lambda _: folder()))
    with folder() as prepared:
        prepared.make(context)
        yield prepared


def _prepare_launch(service: ServiceSpec, context: PassContext, given: Given) -> ServiceLaunch:
    assert service.prepare
    within = max(min(_PATIENCE, context.max_timeout), service.ready.sample.within)
    job = replace(service, command=service.prepare, job=True, ready=Deferred(Ready(within=within)))
    return launch_of(job, context, given)


def _given(service: ServiceSpec, context: PassContext) -> Given:
    """Without all that belongs to one pass."""
    one, other = (context.names | made_up for made_up in _MADE_UP_PASSES)

    def lasting(part: Deferred[dict[str, T]]) -> dict[str, T]:
        others = part.resolve(other)
        return {key: value for key, value in part.resolve(one).items() if others.get(key) == value}

    env = {
        name: value for name, value in lasting(context.target.env).items() if name not in service.env.sample
    }
    variables = {name: value for name, value in context.variables.items() if name != "NYX_CANARY"}
    return Given(one, env | lasting(service.env) | variables, lasting(context.target.files))


def _digest(of_a_pass: PassContext) -> str:
    """Of all that the sandboxes would be given, so that no setting can be left out of the key."""
    spec, layout = of_a_pass.target.environment, Layout("/view", "/scratch")
    made_up = Environment(())
    made_up.ports = {name: port for port, name in enumerate(of_a_pass.environment.ports, start=1)}
    context, digest = replace(of_a_pass, environment=made_up, callback=None), hashlib.sha256()
    for service in spec.services:
        launches = []
        if service.prepare:
            launches.append(_prepare_launch(service, context, _given(service, context)))
        if service.name in spec.up_for_prepare:
            launches.append(launch_of(service, context, _given(service, context)))
        for launch in launches:
            parts = launch.name, launch.depends_on, launch.is_job, launch.options(layout)
            digest.update(ascii(parts).encode())
    return digest.hexdigest()
