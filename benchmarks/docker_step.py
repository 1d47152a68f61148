"""What a step on the docker backend costs, beside `docker run` of the same image and command."""

import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.ratios import Ratio, Unmeasurable, command, medians
from nyx_orch.backends.contract import Backend, Needs, RunOptions
from nyx_orch.backends.docker.backend import open_backend
from nyx_orch.backends.sandbox import Sandbox

ARGV = ("python3", "-c", "pass")


def measure() -> Iterator[Ratio]:
    image = _test_image()
    with tempfile.TemporaryDirectory() as folder, closing(open_backend(Needs(image=image))) as backend:
        small, large = _tree(Path(folder, "small"), 20), _tree(Path(folder, "large"), 20_000)
        plain, on_small, on_large = medians(
            command(["docker", "run", "--rm", image, *ARGV]),
            lambda: _step(backend, small),
            lambda: _step(backend, large),
            rounds=11,
        )
    yield Ratio("A docker step, 20 files in its view", "`docker run`", on_small, plain, limit=1.2)
    yield Ratio("A docker step, 20,000 files in its view", "`docker run`", on_large, plain, limit=1.2)


def _test_image() -> str:
    import pytest

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.images import python_image

    try:
        return python_image()
    except pytest.skip.Exception as lack:
        raise Unmeasurable(str(lack)) from None


def _tree(root: Path, files: int) -> Path:
    for number in range(files):
        folder = root / str(number // 20)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.py").write_bytes(b"#" * 2000)
    return root


def _step(backend: Backend, workspace: Path) -> None:
    sandbox = Sandbox(backend)
    sandbox.run(RunOptions(argv=ARGV, workspace=workspace))
    if (outcome := sandbox.wait()).contained:
        raise RuntimeError(f"the step failed: {outcome}")
