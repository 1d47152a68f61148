"""The programs that a build calls."""

import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from nyx_orch.backends.errors import SandboxError


class BuildError(SandboxError):
    """The guest could not be built. One that was there before is untouched."""


def find(program: str, purpose: str) -> str:
    found = shutil.which(program)
    if found is None:
        raise BuildError(f"{program} is not installed, and is needed {purpose}")
    return found


def run(*argv: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    with output_of(*argv, cwd=cwd, env=env) as stream:
        return stream.read().decode(errors="replace")


@contextmanager
def output_of(
    *argv: str | Path, cwd: Path | None = None, env: Mapping[str, str] | None = None
) -> Iterator[IO[bytes]]:
    """A program's output, as a stream. The program must succeed."""
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(
            argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors
        ) as process,
    ):
        assert process.stdout is not None
        try:
            yield process.stdout
            process.stdout.read()
        except BaseException:
            # If the program has failed by itself, its own words say more.
            if not process.poll():
                process.kill()
                raise
        if process.wait():
            errors.seek(0)
            said = errors.read().decode(errors="replace").strip().splitlines()[-6:]
            raise BuildError("\n".join([f"{Path(argv[0]).name} failed:", *said]))
