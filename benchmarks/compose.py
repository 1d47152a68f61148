"""What the env-builder adds to Compose, and how the merge grows."""

import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.ratios import Ratio, Unmeasurable, medians
from nyx_orch.backends.docker.engine import find_engine
from nyx_orch.backends.errors import BackendUnavailable
from nyx_orch.env_builder.compose.images.provider import Images
from nyx_orch.env_builder.compose.plan.stack_plan import StackPlan, plan_stack
from nyx_orch.env_builder.compose.run.stack import Stack
from nyx_orch.env_builder.contract import Repo, StackRequest

# Every service leaves at once on SIGTERM, so that a plain `down` waits for none.
_WEB = """
  {prefix}web:
    image: {image}
    init: true
    command: httpd -f -p 80
    expose: [80]
    environment: [ROUND]
    networks: [{prefix}net]
    depends_on: [{prefix}db]
  {prefix}db:
    image: {image}
    networks: [{prefix}net]
    volumes: ["{prefix}data:/data"]
"""


def measure() -> Iterator[Ratio]:
    try:
        engine = find_engine()
        engine.require_compose()
        engine.require_server()
    except BackendUnavailable as unavailable:
        raise Unmeasurable(unavailable.reason) from None
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.images import redis_image

    with tempfile.TemporaryDirectory(prefix="nyx-orch-bench-") as folder:
        yield from _up_and_down(Path(folder), redis_image())
        yield _builds(Path(folder), redis_image())
        yield _growth(Path(folder))


def _compose_file(image: str, prefixes: list[str]) -> str:
    services = "".join(_WEB.format(prefix=prefix, image=image) for prefix in prefixes)
    networks = ", ".join(f"{prefix}net: " for prefix in prefixes)
    volumes = ", ".join(f"{prefix}data: " for prefix in prefixes)
    return f"services:{services}networks: {{{networks}}}\nvolumes: {{{volumes}}}\n"


def _planner(folder: Path, compose: str, count: int) -> Callable[[], StackPlan]:
    """Each call has a new variable, as with a canary, so no earlier reading of the files serves it."""
    paths = [Path(tempfile.mkdtemp(dir=folder)) for _ in range(count)]
    for path in paths:
        (path / "compose.yaml").write_text(compose)
    rounds = iter(range(sys.maxsize))

    def plan() -> StackPlan:
        env = {"ROUND": str(next(rounds))}
        repos = tuple(Repo(name=f"repo{n}", path=path, env=env) for n, path in enumerate(paths))
        return plan_stack(StackRequest(repos=repos, may_read=lambda _: True, allow_install=True))

    return plan


def _one_pass(plan: StackPlan, images: Images, reach_ports: tuple[int, ...] = ()) -> None:
    stack = Stack(plan, images, threading.Event())
    try:
        stack.up(reach_ports, {}, {})
    finally:
        stack.down()


def _up_and_down(folder: Path, image: str) -> Iterator[Ratio]:
    plan = _planner(folder, _compose_file(image, [""]), count=2)
    (folder / "compose.yaml").write_text(_compose_file(image, ["a-", "b-"]))
    images = Images(print, threading.Event())

    def plain() -> None:
        compose = ["docker", "compose", f"--project-name=bench-{folder.name[-8:].replace('_', '0')}"]
        try:
            subprocess.run([*compose, "up", "--wait"], cwd=folder, check=True, capture_output=True)
        finally:
            subprocess.run([*compose, "down", "--volumes"], cwd=folder, check=True, capture_output=True)

    ours, with_ways_back, theirs = medians(
        lambda: _one_pass(plan(), images), lambda: _one_pass(plan(), images, (49999,)), plain, rounds=5
    )
    beside = "`docker compose up --wait` and `down`"
    yield Ratio("Plan, up to ready, and down: 2 repos, 4 services", beside, ours, theirs, limit=1.3)
    yield Ratio("The same, with a `callback_url` in every container", beside, with_ways_back, theirs)


def _builds(folder: Path, image: str) -> Ratio:
    compose = f"services: {{db: {{environment: [ROUND], build: {{dockerfile_inline: 'FROM {image}'}}}}}}"
    plan, notes = _planner(folder, compose, count=1), list[str]()
    images = Images(notes.append, threading.Event())
    try:
        for _ in range(3):
            _one_pass(plan(), images)
    finally:
        images.close()
    builds = sum(note.startswith("building") for note in notes)
    return Ratio("Builds in 3 passes", "images that are built", builds, 1, limit=1, unit="builds")


def _growth(folder: Path) -> Ratio:
    few, many = (_planner(folder, _compose_file("app", [""]), count) for count in (4, 20))
    for_few, for_many = medians(lambda: few().render(str), lambda: many().render(str), rounds=5)
    return Ratio("Merging 20 repos, for each", "merging 4, for each", for_many / 20, for_few / 4, limit=1.25)
