"""What the tests need of the machine."""

import os
from functools import cache

import pytest

from nyx_orch.backends.contract import Needs
from nyx_orch.backends.errors import BackendUnavailable
from nyx_orch.backends.selection import Selector


def lacking(reason):
    """Skip on a user's machine. CI installs everything, so there the same lack is a failure."""
    if os.environ.get("CI"):
        pytest.fail(f"CI lacks something that it must provide: {reason}")
    pytest.skip(reason)


@cache
def why_no_sandbox():
    """Empty if birdcage works here."""
    with Selector(Needs()) as selector:
        found = selector.probe("birdcage")
    return found.reason if isinstance(found, BackendUnavailable) else ""


def conda_python():
    return os.environ.get("NYX_ORCH_TEST_CONDA_PYTHON") or lacking(
        "NYX_ORCH_TEST_CONDA_PYTHON does not name a Python from conda-forge"
    )
