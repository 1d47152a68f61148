"""Compile once the Python files that run after run would compile again.

A run only names them. A sandbox of its own compiles them and runs none, so no spec can plant code for
another. An entry serves only the very same source, so none is ever stale.
"""

import tempfile
import threading
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from nyx_orch.backends.contract import MIB, Backend, Exited, Layout, Outcome, RunOptions, Strength
from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.host.folders import remove_tree, temporary_folder
from nyx_orch.backends.log import log
from nyx_orch.backends.sandbox import Sandbox
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.cancel import TICK

# Less source than this compiles in about the time that one more Python takes to start.
_LEAST_BYTES = 64 * 1024
_MOST_BYTES = 256 * MIB
_LONGEST_COMPILATION = 120.0
# In scratch. A run's Pythons write a line for each file that they compiled: its size, hash and path.
_UNCOMPILED = "/uncompiled"


class BytecodeCache:
    """For the runs of one interpreter that may read the same files."""

    def __init__(self, backend: Backend, readable: RunOptions, writable: Collection[Path]) -> None:
        """`readable` has the interpreter and what it may read, but no fixture, undo or variable."""
        self._backend = backend
        self._readable = readable
        # It compiles while specs run, and where they may write, one could swap a permitted path for a link.
        paths = (readable.workspace, *readable.allow_read)
        self._may_be_moved = any(folder in path.parents for path in paths for folder in writable)
        self._folder: Path | None = None
        self._room = _MOST_BYTES
        self._seen: set[bytes] = set()
        self._tried: set[bytes] = set()
        self._compiler: threading.Thread | None = None
        self._is_closed = False
        self._lock = threading.RLock()

    def offer(self, options: RunOptions, layout: Layout, lasts: bool = False) -> RunOptions:
        """A process that `lasts` is told of the cache even while that is empty."""
        # An image or a guest would have to be sent it for each run.
        if self._backend.strength > Strength.OS or self._may_be_moved:
            return options
        options = replace(options, capture_files=(*options.capture_files, layout.scratch + _UNCOMPILED))
        if not (self._folder or lasts):
            return options
        folder = self._made_folder()
        env = {**options.env, "NYX_BYTECODE": str(folder)}
        return replace(options, env=env, allow_read=(folder, *options.allow_read))

    def learn(self, outcome: Outcome) -> None:
        """Files that are named a second time are compiled, while the runs go on."""
        files = (file for path, file in outcome.captured.items() if file and path.endswith(_UNCOMPILED))
        written = (line for file in files for line in file.content.data.split(b"\n")[:-1])
        lines = {line for line in written if line[:12].partition(b" ")[0].isdigit()}
        with self._lock:
            again = lines & self._seen - self._tried
            if len(self._seen) < 100_000:
                self._seen |= lines
            is_worth_it = sum(int(line[:12].partition(b" ")[0]) for line in again) >= _LEAST_BYTES
            is_busy = self._compiler and self._compiler.is_alive()
            if is_worth_it and not (self._is_closed or self._may_be_moved or is_busy):
                self._tried |= again
                paths = b"\n".join(sorted(line.split(b" ", 2)[-1] for line in again))
                self._compiler = threading.Thread(target=self._compile, args=(paths,))
                self._compiler.start()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        if self._compiler:
            self._compiler.join()
        if self._folder:
            remove_tree(self._folder)

    def _compile(self, paths: bytes) -> None:
        compiler = Path(__file__).with_name("python_compiler.py").read_text(encoding="utf-8")
        options = replace(
            self._readable,
            argv=(*self._readable.argv, "-I", "-S", "-c", compiler),
            stdin=paths,
            max_output_bytes=self._room,
            timeout=_LONGEST_COMPILATION,
        )
        # Without the pack, runs only compile for themselves.
        with suppress(SandboxError, OSError), Sandbox(self._backend) as sandbox:
            sandbox.run(options)
            while not sandbox.ended(TICK):
                if self._is_closed:
                    return
            outcome = sandbox.wait()
            if outcome.status == Exited(0) and not outcome.stdout.truncated:
                self._room -= len(outcome.stdout.data)
                (partial := self._made_folder() / ".partial").write_bytes(outcome.stdout.data)
                partial.rename(partial.with_name(f"{self._room}.pack"))
                log.debug("compiled %d Python files of %s", paths.count(b"\n") + 1, options.workspace)

    def _made_folder(self) -> Path:
        with self._lock:
            self._folder = self._folder or Path(tempfile.mkdtemp(prefix="bytecode-", dir=temporary_folder()))
            return self._folder
