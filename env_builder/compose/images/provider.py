"""The images of one run: each is pulled or built once, however many passes use it."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from nyx_orch.backends.docker.engine import Engine, EngineError, find_engine
from nyx_orch.backends.docker.images import Image, inspect_image
from nyx_orch.backends.docker.tunnel import Tunnels
from nyx_orch.backends.errors import BackendUnavailable, ConfigError, MissingGrant, SandboxError
from nyx_orch.env_builder.compose.engine import leftovers, sealed_networks
from nyx_orch.env_builder.compose.images.builds import BUILD_DEADLINE, ImageBuild
from nyx_orch.env_builder.compose.model import Json, clipped
from nyx_orch.env_builder.compose.plan.stack_plan import StackPlan
from nyx_orch.env_builder.contract import ComposeProblem, EnvironmentFailed, EnvironmentRefused

HEARTBEAT = 10.0
_AT_ONCE = 4

T = TypeVar("T")


class Images:
    """Safe to share between threads. Calls nothing until a plan has services."""

    def __init__(self, progress: Callable[[str], None], cancel: threading.Event) -> None:
        self.progress = progress
        self._cancel = cancel
        self._lock = threading.Lock()
        self._results: dict[object, Future[Any]] = {}
        self._tags: list[str] = []
        self._run = secrets.token_hex(4)

    def check(self, plan: StackPlan) -> None:
        """Raises `EnvironmentRefused` if the engine is unfit, or set-up needs the network and may not."""
        if not plan.members:
            return
        request = plan.request
        self._require_promises(plan)
        if request.allow_install:
            return
        builders = _builders(plan)
        local = _for_each_service(plan, lambda name: self._local(plan, name))
        problems = []
        for name, member in plan.members.items():
            service = plan.document["services"][name]
            if "build" in service:
                need = "is built, and a build may use the network"
            elif service["image"] in builders or request.pull == "never":
                continue
            elif request.pull == "always":
                need = f"needs {service['image']}, and `pull` is always"
            elif not local[name]:
                need = f"needs the image {service['image']}, which is not on this Docker engine"
            else:
                continue
            message, grant = f"service {member.own_name} {need}", MissingGrant("--allow-install")
            problems.append(ComposeProblem(member.repo.name, message, f"pass {grant}", grant))
        if problems:
            raise EnvironmentRefused(problems)

    def engine(self, plan: StackPlan) -> Engine:
        """An engine that answers. Raises `EnvironmentFailed` if there is none."""

        def connect() -> Engine:
            engine = find_engine(self._cancel)
            self._once("server", engine.require_server)
            leftovers.sweep_if_any(engine)
            return engine

        try:
            return self._once("engine", connect)
        except SandboxError as error:
            hint = f"; {error.hint}" if isinstance(error, BackendUnavailable) else ""
            first = next(iter(plan.members.values()))
            raise EnvironmentFailed(f"{first}: cannot be started: {error}{hint}") from None

    def tunnels(self, plan: StackPlan) -> Tunnels:
        return self._once("tunnels", lambda: Tunnels(self.engine(plan), plan.request.allow_install))

    def provide(self, plan: StackPlan) -> Mapping[str, Image]:
        """The image of each service, pulled or built if need be."""
        try:
            self.check(plan)
        except EnvironmentRefused as refusal:
            first = refusal.problems[0]
            raise EnvironmentFailed(f"repo {first.repo}, {first.message}: {first.hint}") from None
        builders = _builders(plan)

        def one(name: str) -> Image:
            builder = builders.get(plan.document["services"][name]["image"])
            return self._built(plan, builder, ()) if builder else self._pulled(plan, name)

        return _for_each_service(plan, one)

    def close(self) -> None:
        """Remove the images that were built, but for those of an environment that is kept."""
        with self._lock:
            tags, self._tags = self._tags, []
        if tags:
            with suppress(SandboxError):
                leftovers.remove_built(find_engine(), self._run, tags[::-1])

    def _require_promises(self, plan: StackPlan) -> None:
        engine, first = self.engine(plan), next(iter(plan.members.values()))
        server = self._once("server", engine.require_server)
        try:
            self._once(
                "seal", lambda: sealed_networks.require_seal(engine, server, plan.request.allow_install)
            )
            server.require_limits(memory=any(map(_limits_memory, plan.document["services"].values())))
        except BackendUnavailable as lack:
            message = f"its services cannot be started on {server}: {lack.reason}"
            raise EnvironmentRefused([ComposeProblem(first.repo.name, message, lack.hint)]) from None
        except SandboxError as error:
            raise EnvironmentFailed(f"{first}: cannot be started: {error}") from None

    def _local(self, plan: StackPlan, name: str) -> Image | None:
        """The service's image, if the engine has it and the plan does not build it."""
        if (image := plan.document["services"][name]["image"]) in _builders(plan):
            return None
        return self._once(("local", image), lambda: inspect_image(self.engine(plan), image))

    def _pulled(self, plan: StackPlan, name: str) -> Image:
        service, policy = plan.document["services"][name], plan.request.pull
        image, platform = service["image"], service.get("platform")
        if (found := self._local(plan, name)) and policy != "always":
            return found
        if policy == "never":
            raise ConfigError(f"the image {image} is not on this Docker engine, and `pull` is never")

        def pull() -> Image:
            engine = self.engine(plan)
            doing = f"pulling the image {image}"
            with self._heartbeat(doing), engine.whales(doing, BUILD_DEADLINE) as docker:
                docker.image.pull(image, quiet=True, platform=platform)
            return _require(engine, image)

        return self._once(("pulled", image, platform), pull)

    def _built(self, plan: StackPlan, name: str, trail: tuple[str, ...]) -> Image:
        if name in trail:
            raise ConfigError(f"these images are built from each other: {', '.join(trail)}")
        build = ImageBuild(plan, name)
        needed = {other: self._built(plan, other, (*trail, name)).name for other in build.needs}
        key = build.fingerprint(needed)

        def make() -> Image:
            engine = self.engine(plan)
            tag = f"{plan.document['services'][name]['image']}:{self._run}-{key[:12]}"
            with self._lock:
                self._tags.append(tag)
            with self._heartbeat(f"building {name}") as on_line:
                build.run(engine, tag, needed, leftovers.image_labels(self._run), on_line)
            return _require(engine, tag)

        return self._once(("built", key), make)

    def _once(self, key: object, make: Callable[[], T]) -> T:
        """Whoever asks first does the work. Its failure is everyone's, so a bad build is not repeated."""
        ours: Future[T] = Future()
        with self._lock:
            result: Future[T] = self._results.setdefault(key, ours)
        if result is ours:
            try:
                ours.set_result(make())
            except BaseException as error:
                ours.set_exception(error)
        return result.result()

    @contextmanager
    def _heartbeat(self, doing: str) -> Iterator[Callable[[str], None]]:
        """Yields a function to be told the latest line of output."""
        began, done, latest = time.monotonic(), threading.Event(), [""]

        def beat() -> None:
            while not done.wait(HEARTBEAT):
                self.progress(f"still {doing}, {time.monotonic() - began:.0f} s{latest[0]}")

        def on_line(line: str) -> None:
            latest[0] = f": {clipped(line.strip(), 100)}"

        self.progress(doing)
        threading.Thread(target=beat, name="heartbeat", daemon=True).start()
        try:
            yield on_line
        finally:
            done.set()


def _for_each_service(plan: StackPlan, work: Callable[[str], T]) -> dict[str, T]:
    def one(name: str) -> T:
        try:
            return work(name)
        except (EngineError, ConfigError) as error:
            raise EnvironmentFailed(f"{plan.members[name]}: {error}") from None

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return dict(zip(plan.members, pool.map(one, plan.members), strict=True))


def _builders(plan: StackPlan) -> dict[str, str]:
    """The service that builds each image that is built."""
    return {
        service["image"]: name for name, service in plan.document["services"].items() if "build" in service
    }


def _limits_memory(service: Json) -> bool:
    limits = service.get("deploy", {}).get("resources", {}).get("limits") or {}
    return bool(service.get("mem_limit") or limits.get("memory"))


def _require(engine: Engine, name: str) -> Image:
    if image := inspect_image(engine, name):
        return image
    raise EngineError(f"the image {name} is not on this Docker engine")
