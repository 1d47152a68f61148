"""Fork a run from a warm process, which has done its `Preload`."""

import os
import select
from collections.abc import Callable, Hashable, Iterable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from nyx_orch.backends.birdcage.preload.warm_pool import Cold, WarmPool
from nyx_orch.backends.birdcage.staging.listing import Listing
from nyx_orch.backends.birdcage.supervisors import StartedRun, SupervisorHandle
from nyx_orch.backends.birdcage.wire import Plan, close_all
from nyx_orch.backends.contract import Preload

_NOWHERE = "not-there-during-preload"
# Of a run alone. All other fields of its plan are those of the warm process too.
_OWN_FIELDS = ("env", "files", "hide", "links", "stdin", "timeout", "reach_ports", "listen_ports")


class Forker:
    def __init__(self, folder: Path) -> None:
        for name in ("box", "layer"):
            (folder / name).mkdir(parents=True)
        self._box = str(folder / "box")
        self._pool = WarmPool()
        self.close = self._pool.close

    def fork(
        self, cold: Plan, preload: Preload, listing: Listing, take: Callable[[], SupervisorHandle]
    ) -> StartedRun | str:
        """The run, or why it has to be cold."""
        plan = Plan(**vars(cold) | {"box": self._box})
        if not plan.may_cover_shared_memory():
            return "it needs files under /dev/shm"
        key, load = _sharing_key(plan, preload, listing), partial(_load, plan, preload, take)
        own = _places(preload.paths, listing.workspace)
        while True:
            try:
                warm = self._pool.take(
                    key, own, partial(_places, preload.later_paths, listing.workspace), load
                )
            except Cold as why:
                return f"its preload {why.args[0]}"
            with ExitStack() as on_failure, suppress(ConnectionError):
                on_failure.callback(drop := partial(self._pool.drop, warm))
                warm.supervisor.channel.send("run", vars(_fork_plan(plan, preload)))
                kind, refusals, descriptors = warm.supervisor.channel.receive()
                if kind == "started":
                    on_failure.pop_all()
                    cold.is_forked = True
                    return StartedRun(
                        warm.supervisor, refusals, descriptors, partial(self._pool.give_back, warm), drop
                    )
            # One that has served before may just be spent.
            if not warm.runs:
                return "its warm process did not fork"


def _load(
    plan: Plan, preload: Preload, take: Callable[[], SupervisorHandle], watched: frozenset[str]
) -> SupervisorHandle:
    with ExitStack() as on_failure, suppress(ConnectionError):
        channel = (supervisor := take()).channel
        on_failure.callback(channel.close)
        channel.send("preload", vars(_preload_plan(plan, preload, watched)))
        waiting = select.poll()
        waiting.register(channel, select.POLLIN)
        kind = "started"
        while kind == "started" and not preload.cancel.is_set():
            if waiting.poll(50):
                kind, body, descriptors = channel.receive()
                close_all(descriptors)
        if kind == "loaded" and any(body):
            raise Cold(*body)
        if kind == "loaded":
            on_failure.pop_all()
            return supervisor
    raise Cold("was cut short", [])


def _preload_plan(plan: Plan, preload: Preload, watched: frozenset[str]) -> Plan:
    # A link at `a` stands for `a/b` too.
    outermost = [path for path in watched if watched.isdisjoint(map(str, Path(path).parents))]
    own = {
        "env": _with_blanks(plan, preload),
        "files": dict(preload.files),
        "hide": preload.hide,
        "links": dict.fromkeys(outermost, _NOWHERE),
        "stdin": b"",
        "timeout": float(preload.timeout),
        "reach_ports": [],
        "listen_ports": (),
    }
    return Plan(**vars(plan) | own)


def _fork_plan(plan: Plan, preload: Preload) -> Plan:
    """What the warm process had in its view is in a layer already."""
    hide = tuple(path for path in plan.hide if path not in preload.hide)
    own = {
        "env": {name: plan.env[name] for name in preload.variables},
        "hide": hide,
        "files": {
            path: data
            for path, data in plan.files.items()
            if path[0] == "/" or path in hide or preload.files.get(path) != data
        },
        # The warm process counts as one more task.
        "pids": plan.pids + 1,
        "is_forked": True,
    }
    return Plan(**vars(plan) | own)


def _sharing_key(plan: Plan, preload: Preload, listing: Listing) -> Hashable:
    shared = [value for name, value in vars(plan).items() if name not in _OWN_FIELDS]
    said = repr((shared, _with_blanks(plan, preload), preload.hide))
    return preload.cancel, listing.stamp, said, frozenset(preload.files.items())


def _places(paths: Iterable[str], workspace: Path) -> frozenset[str]:
    """Where each path starts to differ from the workspace: at itself, or at a folder that is made for it."""
    found = set()
    for path in paths:
        while path[0] != "/" and (parent := os.path.dirname(path)) and not _is_folder(workspace / parent):
            path = parent
        found.add(path)
    return frozenset(found)


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _with_blanks(plan: Plan, preload: Preload) -> dict[str, str]:
    """A fork writes its values over these, so that /proc/self/environ shows what a cold run's does."""
    sizes = {name: max(64, 1 << len(os.fsencode(plan.env[name])).bit_length()) for name in preload.variables}
    return plan.env | {name: _NOWHERE.ljust(size, "-") for name, size in sizes.items()}
