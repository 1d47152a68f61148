"""On a worker: the process that serves one run.

It is apart from Dask's own process, so that it can clean up when that one is killed, and so that
nothing of one run is left for the next. Each request comes on a socket of its own, which is passed
over the socket on standard input. It ends when that closes, or when the client has gone silent.
"""

import os
import signal
import socket
import sys
import threading
from collections.abc import Hashable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection

from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.host.folders import sweep_dead_folders, temporary_folder
from nyx_orch.backends.log import log
from nyx_orch.backends.selection import Selector
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.cancel import Cancelled
from nyx_orch.orchestrator.cluster import archive
from nyx_orch.orchestrator.cluster.messages import Bundle, Chunk, GroupEnd, Reply, Request, Terms
from nyx_orch.orchestrator.cluster.worker import grants
from nyx_orch.orchestrator.execute.passes.trial import run_trial
from nyx_orch.orchestrator.execute.plan.planner import Planner
from nyx_orch.orchestrator.execute.resources.groups import group_keys
from nyx_orch.orchestrator.execute.resources.run_context import RunContext
from nyx_orch.orchestrator.execute.schedule.descriptors import allow_many_descriptors
from nyx_orch.orchestrator.spec.case import Case
from nyx_orch.orchestrator.spec.problems import InvalidSpecs, Problem
from nyx_orch.orchestrator.spec.read.cases import read_cases


class TrialRunner:
    def __init__(self, terms: Terms) -> None:
        self._terms = grants.narrowed(terms)
        self._run_context = RunContext(threading.Event(), lambda _note: None)
        self._selector = Selector(self._terms.needs, self._terms.minimum)
        self._store = temporary_folder() / "trees"
        self._store.mkdir()
        # What the client's number for each open group stands for here.
        self._groups: dict[int, set[Hashable]] = {}
        self._grouping = threading.Lock()

    def serve(self, channel: Connection) -> None:
        """A request that is stopped gets no answer, since what was killed would look like a failure."""
        with channel, suppress(Cancelled, EOFError, OSError):
            answer = self._answer(channel.recv())
            if not self._run_context.cancel.is_set():
                channel.send(answer)

    def stop(self, serving: list[threading.Thread]) -> None:
        self._run_context.cancel.set()
        for thread in serving:
            while thread.is_alive():
                self._selector.close()
                thread.join(0.1)
        self._selector.close()
        self._run_context.close()

    def _answer(self, request: Request) -> Reply:
        try:
            if isinstance(request, Bundle):
                return self._run(request)
            if isinstance(request, Chunk):
                self._receive(request)
            if isinstance(request, GroupEnd):
                self._end_group(request.number)
        except archive.BadArchive as error:
            return Reply(refusal=f"a workspace could not be unpacked: {error}")
        except (SandboxError, OSError) as error:
            return Reply(refusal=f"the run could not be prepared: {error}")
        except Cancelled:
            raise
        except Exception as error:  # Without an answer, the client would give up all that runs here.
            log.exception("a trial could not be run")
            return Reply(refusal=f"nyx-orch itself failed: {type(error).__name__}: {error}")
        return Reply()

    def _end_group(self, number: int) -> None:
        """Trees that are alike lie in one place here, so another group may have the same key."""
        with self._grouping:
            for key in self._groups.pop(number, set()).difference(*self._groups.values()):
                self._run_context.end_group(key)

    def _receive(self, piece: Chunk) -> None:
        received = self._store / f"{piece.tree}.tar.gz"
        with received.open("ab") as file:
            file.write(piece.data)
        if piece.data:
            return
        try:
            if archive.digest_of(received) != piece.digest:
                raise archive.BadArchive("it does not match its hash")
            archive.unpack(received, self._store / piece.tree)
        finally:
            received.unlink()

    def _run(self, bundle: Bundle) -> Reply:
        terms, store = self._terms, self._store
        permissions = grants.for_bundle(terms.permissions, bundle, store)
        # It is read again, since its runtimes and grants mean something else on each machine.
        source = replace(bundle.document.source, folder=store / bundle.document.source.folder)
        problems: list[Problem] = []
        cases = read_cases(
            replace(bundle.document, source=source),
            permissions,
            terms.overrides,
            problems,
            bundle.matrix,
            rule_id=bundle.rule_id,
        )
        if not cases:
            return Reply(refusal=grants.explained(problems))
        planner = Planner(self._selector, self._run_context, permissions, terms.pinned)
        try:
            [job] = planner.plan([_without_git(case) for case in cases])
        except InvalidSpecs as invalid:
            return Reply(refusal=grants.explained(invalid.problems), secrets=tuple(planner.secrets))
        found = (job.with_vars if bundle.trial.with_vars else job.current).target.matched_files
        if differing := set(found) ^ set(bundle.matched_files):
            return Reply(refusal=f"`files` no longer matches as when the spec was read: {min(differing)}")
        current, with_vars = (replace(each, ignored=bundle.ignored) for each in (job.current, job.with_vars))
        job = replace(job, current=current, with_vars=with_vars)
        with self._grouping:
            for number, key in zip(bundle.groups, group_keys(job.case), strict=False):
                self._groups.setdefault(number, set()).add(key)
        runs = run_trial(job, replace(bundle.trial, stand_ins=bundle.trial.stand_ins.moved(store.joinpath)))
        warnings, secrets = tuple(planner.warnings), tuple(planner.secrets)
        return Reply(runs=tuple(runs), backend=job.backend_used, warnings=warnings, secrets=secrets)


def _without_git(case: Case) -> Case:
    """The client has seen to that."""
    return replace(case, baseline=replace(case.baseline, git=None, undo=())) if case.baseline else case


def _channels(lease: float) -> Iterator[Connection]:
    # No child may inherit a way to the worker.
    control = socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    control.settimeout(lease)
    with control, suppress(OSError):
        while descriptors := socket.recv_fds(control, 1, 1)[1]:
            os.set_inheritable(descriptors[0], False)
            yield Connection(descriptors[0])


def main(lease: float) -> None:
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))
    allow_many_descriptors()
    sweep_dead_folders()
    channels = _channels(lease)
    if (first := next(channels, None)) is None:
        return
    try:
        runner = TrialRunner(first.recv())
    except (ValueError, OSError) as error:
        first.send(Reply(refusal=str(error)))
        return
    first.send(Reply())
    serving: list[threading.Thread] = []
    try:
        for channel in channels:
            serving = [
                *filter(threading.Thread.is_alive, serving),
                threading.Thread(target=runner.serve, args=[channel]),
            ]
            serving[-1].start()
    finally:
        signal.signal(signal.SIGTERM, lambda *_: None)
        runner.stop(serving)


if __name__ == "__main__":
    main(float(sys.argv[1]))
