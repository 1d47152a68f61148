"""birdcage on Linux, in either tier."""

import os
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from nyx_orch.backends.birdcage import policy
from nyx_orch.backends.birdcage.child import SupervisedChild
from nyx_orch.backends.birdcage.isolation import describe
from nyx_orch.backends.birdcage.kernel import nobody
from nyx_orch.backends.birdcage.kernel.syscalls import ARCHITECTURES, MACHINE
from nyx_orch.backends.birdcage.plan import plan_of
from nyx_orch.backends.birdcage.probe import prove_confinement
from nyx_orch.backends.birdcage.staging.listing import Listing
from nyx_orch.backends.birdcage.staging.stager import NoOverlay, Stager, readable_for_nobody, stage_for_nobody
from nyx_orch.backends.birdcage.supervisors import StartedRun, SupervisorHandle, Supervisors
from nyx_orch.backends.birdcage.wire import Plan, Setup, close_all
from nyx_orch.backends.contract import (
    MIB,
    Child,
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
from nyx_orch.backends.host_command import features, new_layout, resolve
from nyx_orch.backends.values import replace

if TYPE_CHECKING:
    from nyx_orch.backends.birdcage.preload.forking import Forker

_Take = Callable[[], SupervisorHandle]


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
        self._stager = Stager(self._home, namespaces)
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
            except NoOverlay:
                self._stager.cannot_overlay.add(options.workspace)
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

    def _start(self, options: RunOptions, layout: Layout) -> Child:
        launch = resolve(options, layout)
        plan, refusals = plan_of(options, layout, launch)
        with ExitStack() as cleanup:
            joined: list[int] = []
            listing = None
            leaves_root = options.not_root and os.geteuid() == 0
            if is_really_nobody := leaves_root and not self._namespaces:
                plan.readable = readable_for_nobody(plan, options)
            if first := options.inside:
                assert isinstance(first, SupervisedChild)
                plan.stage, plan.lower, plan.small = first.view_parts
                if self._namespaces:
                    cleanup.callback(close_all, joined := first.open_namespaces())
            elif is_really_nobody:
                stage_for_nobody(plan, options, cleanup)
            else:
                listing = self._stager.stage(plan, options.workspace, cleanup)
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
        from nyx_orch.backends.birdcage.preload.forking import Forker

        with self._changed:
            self._forker = self._forker or Forker(self._home / "warm")
        return self._forker.fork(plan, preload, listing, take)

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
        raise {"overlay": NoOverlay, "workspace": WorkspaceError, "spawn": SpawnError}[stage](message)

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


def _bloats_supervisor(plan: Plan) -> bool:
    """A supervisor's memory shows in each child's peak, where it would mask a later run's own."""
    return len(plan.stdin) + sum(map(len, plan.files.values())) > 2 * MIB
