"""birdcage on Linux, in either tier."""

import os
import resource
import shutil
import stat
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from nyx_orch.backends.birdcage import policy
from nyx_orch.backends.birdcage.child import SupervisedChild
from nyx_orch.backends.birdcage.copies import Copies
from nyx_orch.backends.birdcage.isolation import describe
from nyx_orch.backends.birdcage.kernel import nobody
from nyx_orch.backends.birdcage.kernel.syscalls import ARCHITECTURES, MACHINE
from nyx_orch.backends.birdcage.layers import Layers
from nyx_orch.backends.birdcage.listing import Listing, Listings
from nyx_orch.backends.birdcage.probe import prove_confinement
from nyx_orch.backends.birdcage.supervisors import StartedRun, SupervisorHandle, Supervisors
from nyx_orch.backends.birdcage.wire import Plan, Setup, close_all
from nyx_orch.backends.contract import (
    DEFAULT_DISK,
    DEFAULT_MEMORY,
    DEFAULT_OPEN_FILES,
    DEFAULT_PIDS,
    MIB,
    Child,
    Lane,
    Layout,
    Preload,
    RunOptions,
    Strength,
)
from nyx_orch.backends.errors import (
    BackendUnavailable,
    Shortage,
    SpawnError,
    StateError,
    WorkspaceError,
    raise_if_shortage,
)
from nyx_orch.backends.host.folders import remove_tree, temporary_folder
from nyx_orch.backends.host_command import HostCommand, features, new_layout, resolve
from nyx_orch.backends.values import replace
from nyx_orch.backends.view.copying import copy_tree

if TYPE_CHECKING:
    from nyx_orch.backends.birdcage.forking import Forker

_Take = Callable[[], SupervisorHandle]


class _NoOverlay(Exception):
    """This workspace cannot be a lower layer: it holds a mount, say."""


def open_tier(tier: str, highest_abi: int = sys.maxsize) -> "LinuxBackend":
    """With `highest_abi`, it works as it would on a kernel with that older Landlock."""
    if MACHINE not in ARCHITECTURES or sys.maxsize < 1 << 32:
        raise BackendUnavailable(f"it needs a 64-bit Python on {' or '.join(ARCHITECTURES)}")
    backend = LinuxBackend(tier == "namespaces", highest_abi)
    try:
        prove_confinement(backend)
    except BaseException:
        backend.close()
        raise
    return backend


class LinuxBackend:
    name = "birdcage"
    strength = Strength.OS
    emulated = False

    def __init__(self, namespaces: bool, highest_abi: int) -> None:
        self.private_network = self._namespaces = namespaces
        self.features = features(can_leave_root=namespaces or nobody.is_possible())
        readable, devices = policy.system_paths(), list(policy.DEVICES)
        self.supervisors = Supervisors(
            Setup(namespaces=namespaces, abi=highest_abi, readable=readable, devices=devices)
        )
        self.isolation = describe(namespaces, self.supervisors.abi)
        self._home = Path(tempfile.mkdtemp(prefix="birdcage-", dir=temporary_folder()))
        (self._home / "box").mkdir()
        self._listings = Listings()
        self._layers = Layers(self._home)
        self._cannot_overlay: set[Path] = set()
        self._upper_fits_in_memory = _tmpfs_has_user_attributes()
        self._children: set[SupervisedChild] = set()
        self._forker: Forker | None = None
        self._starting = 0
        self._closed = False
        self._changed = threading.Condition()

    def new_layout(self) -> Layout:
        if not self._namespaces:
            return new_layout()
        # Each run mounts its own on this one folder, so nothing need be made on the host.
        return Layout(view=f"{self._home}/box/view", scratch=f"{self._home}/box/scratch")

    def start(self, options: RunOptions, layout: Layout) -> Child:
        with self._changed:
            if self._closed:
                raise StateError("the birdcage backend is closed")
            self._starting += 1
        try:
            try:
                return self._start(options, layout)
            except _NoOverlay:
                self._cannot_overlay.add(options.workspace)
                return self._start(options, layout)
        except SpawnError as error:
            if options.not_root and os.geteuid() == 0 and not self._namespaces and "denied" in str(error):
                raise SpawnError(f"{error}; here it is really `nobody`, to whom /root is closed") from None
            raise
        except OSError as error:
            raise SpawnError(f"cannot make a sandbox: {error}") from error
        finally:
            with self._changed:
                self._starting -= 1
                self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._starting)
            children = list(self._children)
        for child in children:
            child.release(supervisor_is_fit=False)
        if self._forker:
            self._forker.close()
        self.supervisors.close()
        remove_tree(self._home)

    @cached_property
    def _copies(self) -> Copies:
        return Copies(self._home)

    def _start(self, options: RunOptions, layout: Layout) -> Child:
        launch = resolve(options, layout)
        plan, refusals = _plan(options, layout, launch)
        with ExitStack() as cleanup:
            joined: list[int] = []
            listing = None
            leaves_root = options.not_root and os.geteuid() == 0
            if leaves_root and not self._namespaces:
                # The operator's own interpreters may lie where that user cannot go. No spec asked for them.
                asked = set(map(os.path.realpath, options.allow_read))
                plan.readable = tuple(path for path in plan.readable if path in asked or _is_open(path))
            if first := options.inside:
                assert isinstance(first, SupervisedChild)
                plan.stage, plan.lower, plan.small = first.view_parts
                if self._namespaces:
                    cleanup.callback(close_all, joined := first.open_namespaces())
            elif leaves_root and not self._namespaces:
                _stage_for_nobody(plan, options, cleanup)
            else:
                self._stage(plan, listing := self._listings.of(options.workspace), cleanup)
            take = partial(self.supervisors.take, leaves_root, joined)
            forked = self._fork(plan, options.preload, listing, take) if options.preload and listing else ""
            started = self._hand_over(plan, take) if isinstance(forked, str) else forked
            child = SupervisedChild(
                started.supervisor,
                started.descriptors,
                options,
                plan,
                layout,
                (*launch.refusals, *refusals, *started.refusals),
                self._namespaces,
                partial(self._release, started, cleanup.pop_all()),
            )
            child.cold_because = forked if isinstance(forked, str) else ""
        with self._changed:
            self._children.add(child)
        return child

    def _fork(self, plan: Plan, preload: Preload, listing: Listing, take: _Take) -> StartedRun | str:
        """The run, or why it has to be cold."""
        if not self._namespaces:
            return "birdcage's landlock tier cannot put a fresh view beneath a live process"
        if plan.stage:
            return "forking takes Linux 6.6, and a workspace with no mount in it"
        from nyx_orch.backends.birdcage.forking import Forker

        with self._changed:
            self._forker = self._forker or Forker(self._home / "warm")
        return self._forker.fork(plan, preload, listing, take)

    def _stage(self, plan: Plan, listing: Listing, cleanup: ExitStack) -> None:
        plan.stage, plan.lower, plan.small = "", [], listing.is_small
        if self._namespaces and listing.workspace not in self._cannot_overlay:
            try:
                plan.lower, plan.small = cleanup.enter_context(self._layers.of(listing)), True
            except OSError as error:
                raise_if_shortage(str(error))
                raise _NoOverlay from error
            if self._upper_fits_in_memory:
                return
        stage = Path(new_layout().view if self._namespaces else plan.view).parent
        stage.mkdir()
        cleanup.callback(remove_tree, stage)
        plan.stage = str(stage)
        if not plan.lower:
            cleanup.enter_context(self._copies.at(stage / "view", listing))

    def _hand_over(self, plan: Plan, take: _Take) -> StartedRun:
        supervisor = self._send(plan, take)
        try:
            kind, body, descriptors = supervisor.channel.receive()
        except BaseException:
            supervisor.channel.close()
            raise
        if kind == "started":
            return StartedRun(
                supervisor,
                body,
                descriptors,
                partial(self.supervisors.give_back, supervisor),
                supervisor.channel.close,
            )
        if not body:
            supervisor.channel.close()
            raise Shortage("cannot make a sandbox: its supervisor was killed, as when memory is short")
        stage, message = body
        if stage == "supervisor":
            supervisor.channel.close()
            raise SpawnError(f"cannot make a sandbox: {message}")
        self.supervisors.give_back(supervisor)
        if stage == "overlay":
            raise_if_shortage(message)
        raise {"overlay": _NoOverlay, "workspace": WorkspaceError, "spawn": SpawnError}[stage](message)

    def _send(self, plan: Plan, take: _Take) -> SupervisorHandle:
        """A supervisor that died while idle is skipped. Nothing has run yet, so that is safe."""
        for _ in range(32):
            with suppress(ConnectionError), ExitStack() as on_failure:
                supervisor = take()
                on_failure.callback(supervisor.channel.close)
                supervisor.channel.send("run", vars(plan))
                on_failure.pop_all()
                return replace(supervisor, is_reusable=False) if _bloats_supervisor(plan) else supervisor
        raise Shortage("cannot make a sandbox: its supervisors keep dying, as when memory is short")

    def _release(
        self,
        started: StartedRun,
        cleanup: ExitStack,
        child: SupervisedChild,
        supervisor_is_fit: bool,
    ) -> None:
        with cleanup:
            if supervisor_is_fit:
                with suppress(OSError):
                    started.supervisor.channel.send("release")
                started.give_back()
            else:
                started.drop()
        with self._changed:
            self._children.discard(child)


def _is_open(path: str) -> bool:
    ours = temporary_folder()
    return all(each == ours or each.stat().st_mode & stat.S_IXOTH for each in Path(path).parents)


def _stage_for_nobody(plan: Plan, options: RunOptions, cleanup: ExitStack) -> None:
    """A copy of its own, since one that had changed owner could serve no other child."""
    (stage := Path(plan.view).parent).mkdir(0o700)
    cleanup.callback(remove_tree, stage)
    copy_tree(options.workspace, stage / "view")
    if options.home:
        plan.home = str(shutil.copytree(options.home, stage / "given-home", symlinks=True))
    for folder, folders, files in os.walk(stage, topdown=False):
        for name in (*folders, *files, "."):
            os.lchown(os.path.join(folder, name), nobody.USER, -1)
    plan.stage, plan.lower, plan.small = str(stage), [], False
    temporary_folder().chmod(0o710)


def _plan(options: RunOptions, layout: Layout, launch: HostCommand) -> tuple[Plan, list[str]]:
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    refusals = []
    if options.open_files and options.open_files > most_files:
        refusals.append(f"the limit on open_files is {most_files}, the most that this host allows")
    # `marshal` takes exact types only, so subclasses of str become plain ones here.
    plan = Plan(
        argv=tuple(map(str.__str__, launch.argv)),
        env={str.__str__(name): str.__str__(value) for name, value in launch.env.items()},
        cwd=launch.cwd,
        stdin=bytes(launch.stdin),
        timeout=float(options.timeout),
        max_output=options.max_output_bytes,
        # The gaps between a chain's steps may matter to its verdict.
        takes_turns=options.lane is Lane.FAST,
        view=layout.view,
        scratch=layout.scratch,
        box=os.path.dirname(layout.view),
        is_forked=False,
        hide=tuple(options.hide),
        files=dict(options.files),
        links=dict(options.links),
        inner_cwd=options.cwd,
        home=str(options.home.resolve()) if options.home else None,
        joins_pid=options.inside.pid if options.inside else None,
        readable=launch.readable,
        writable=launch.writable,
        withheld=launch.withheld,
        reach_ports=policy.reachable_ports(options),
        listen_ports=tuple(options.listen_ports),
        memory=options.memory or DEFAULT_MEMORY,
        pids=options.pids or DEFAULT_PIDS,
        open_files=min(options.open_files or DEFAULT_OPEN_FILES, most_files),
        disk=options.disk or DEFAULT_DISK,
    )
    return plan, refusals


def _bloats_supervisor(plan: Plan) -> bool:
    """A supervisor's memory shows in each child's peak, where it would mask a later run's own."""
    return len(plan.stdin) + sum(map(len, plan.files.values())) > 2 * MIB


def _tmpfs_has_user_attributes() -> bool:
    """An overlay's upper layer needs them."""
    major, minor, *_ = os.uname().release.replace("-", ".").split(".")
    return (int(major), int(minor.rstrip("+"))) >= (6, 6)
