"""`apply --watch`: run again on each edit.

What a session has opened serves the next run only if nothing but specs has changed.
"""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from nyx_orch.backends.contract import ALWAYS_HIDDEN
from nyx_orch.backends.host import runtimes
from nyx_orch.orchestrator import api, private_files
from nyx_orch.orchestrator.cli.failure import explain_failure
from nyx_orch.orchestrator.cli.output import tell
from nyx_orch.orchestrator.cli.session import CommandSession
from nyx_orch.orchestrator.execute.resources.groups import group_keys
from nyx_orch.orchestrator.report import destinations
from nyx_orch.orchestrator.report.outputs import Outputs
from nyx_orch.orchestrator.spec.problems import InvalidSpecs

_LEAST_PAUSE = 0.2
# What editors and Python write by themselves.
_NO_EDIT = re.compile(r"__pycache__|\.pytest_cache|.*~|\..*\.sw.|\.?#.*|4913")
# With more groups than this each ends as usual, so that memory stays bounded.
_MOST_KEPT_GROUPS = 4
_PACKAGES = ("site-packages", "lib/*/site-packages", "lib/node_modules")

Stamps = dict[str, object]


class Files:
    """Those that a run depends on, and how they were when it began."""

    def __init__(self, paths: Iterable[str], outputs: Outputs) -> None:
        self._roots = {os.path.realpath(path) for path in paths}
        written = (*(each.path for each in outputs.destinations), outputs.out)
        self._ours = {os.path.realpath(path) for path in (*written, "/dev/stdout", "/dev/stderr") if path}
        self.stamps: Stamps = {}
        self.specs: set[str] = set()

    def read(self, load: Callable[[], list[api.Case]]) -> list[api.Case]:
        """The stamps are older than all that was read, so no edit can fall between the two."""
        while True:
            self.stamps = self._scan(self._roots)
            _forget_all()
            try:
                cases = load()
            except InvalidSpecs as invalid:
                if (roots := {os.path.realpath(each.place.file) for each in invalid.problems}) <= self._roots:
                    raise
            else:
                writable = (each for case in cases for each in case.current.sandbox.allow_write)
                self._ours.update(map(str, writable))
                self.stamps = {path: each for path, each in self.stamps.items() if not self._is_ours(path)}
                self.specs |= {_spec_file(case) for case in cases}
                if (roots := {str(path) for case in cases for path in _inputs(case)}) <= self._roots:
                    return cases
            self._roots |= roots

    def code(self, cases: Sequence[api.Case]) -> Stamps:
        """All but the specs, with installed packages, which are too many to watch all the time."""
        named = (path for case in cases for (_, _, use), path in case.mentions.items() if use == "program")
        installed = (*runtimes.standing_runtimes(), *map(runtimes.inspect, named))
        roots = {root for each in installed for root in each.roots}
        packages = self._scan(str(each) for root in roots for where in _PACKAGES for each in root.glob(where))
        return packages | {path: stamp for path, stamp in self.stamps.items() if path not in self.specs}

    def changed(self) -> set[str]:
        return {path for path, _ in self.stamps.items() ^ self._scan(self._roots).items()}

    def await_change(self, stop: threading.Event) -> set[str]:
        """Empty if it was stopped first."""
        pause = _LEAST_PAUSE
        while not stop.wait(pause):
            began = time.thread_time()
            if changed := self.changed():
                return changed
            pause = max(_LEAST_PAUSE, 10 * (time.thread_time() - began))
        return set()

    def _is_ours(self, path: str) -> bool:
        return any(path == each or path.startswith(f"{each}/") for each in self._ours)

    def _scan(self, roots: Iterable[str]) -> Stamps:
        stamps, pending = Stamps(), list(roots)
        while pending:
            if (path := pending.pop()) in stamps or self._is_ours(path):
                continue
            with suppress(OSError):
                info = os.lstat(path)
                if os.path.islink(path) or not os.path.isdir(path):
                    stamps[path] = info.st_ino, info.st_size, info.st_mtime_ns, info.st_ctime_ns
                    continue
                stamps[path] = None
                pending += (f"{path}/{name}" for name in os.listdir(path) if not _is_left_out(name))
        return {path: stamp for path, stamp in stamps.items() if stamp}


def run_on_each_edit(
    files: Files,
    outputs: Outputs,
    open_session: Callable[[], AbstractContextManager[CommandSession]],
    load: Callable[[], list[api.Case]],
    run: Callable[[CommandSession, list[api.Case]], object],
) -> NoReturn:
    """Ends only by a signal."""
    while True:
        with open_session() as session:
            session.is_outdated = lambda: bool(files.changed())
            opened_on: Stamps | None = None
            while not session.cancel.is_set():
                try:
                    cases = files.read(load)
                    before, opened_on = opened_on, files.code(cases)
                    if before not in (None, opened_on):
                        break
                    _keep_groups(session, cases)
                    with _stopped_by_an_edit(files, session):
                        run(session, cases)
                except api.Refused as refusal:
                    explain_failure(refusal)
                if not session.interrupts.received:
                    tell("Watching for edits. Ctrl-C ends it.")
                if changed := files.await_change(session.interrupts.stopped):
                    # An old report would pass for one of the new code.
                    destinations.prepare(outputs, inputs=files.specs)
                    more = f" and {len(changed) - 1} more" if len(changed) > 1 else ""
                    tell(f"\n{os.path.relpath(min(changed))}{more} changed")


def _inputs(case: api.Case) -> Iterator[Path]:
    yield Path(_spec_file(case))
    yield from case.test_files.files
    yield from (path for (_, _, use), path in case.mentions.items() if use != "program")
    for tree in {case.current.workspace, *case.current.folders.values()}:
        yield tree
        if top := private_files.work_tree(tree):
            # A compose file may reach for any part of its repository.
            yield from [top] if case.current.environment.repos else []
            yield from (top / ".git" / name for name in ("HEAD", "refs", "packed-refs"))


def _spec_file(case: api.Case) -> str:
    return str(case.document.source.folder / Path(case.document.source.name).name)


def _is_left_out(name: str) -> bool:
    return name in ALWAYS_HIDDEN or bool(_NO_EDIT.fullmatch(name))


def _keep_groups(session: CommandSession, cases: Sequence[api.Case]) -> None:
    keys = {key for case in cases for key in group_keys(case)}
    session.planner.run_context.archive.forget_revisions()
    session.planner.run_context.keep_groups(keys if len(keys) <= _MOST_KEPT_GROUPS else set())


@contextmanager
def _stopped_by_an_edit(files: Files, session: CommandSession) -> Iterator[None]:
    is_over = threading.Event()

    def watch() -> None:
        if files.await_change(is_over):
            session.cancel.set()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()


def _forget_all() -> None:
    """Some functions remember what they have read of a tree."""
    private_files.forget()
    for name, module in list(sys.modules.items()):
        if name.startswith("nyx_orch."):
            for each in list(vars(module).values()):
                if hasattr(each, "cache_clear"):
                    each.cache_clear()
