"""What the tests need of the machine."""

import os

import pytest


def lacking(reason):
    """Skip on a user's machine. CI installs everything, so there the same lack is a failure."""
    if os.environ.get("CI"):
        pytest.fail(f"CI lacks something that it must provide: {reason}")
    pytest.skip(reason)


def conda_python():
    return os.environ.get("NYX_ORCH_TEST_CONDA_PYTHON") or lacking(
        "NYX_ORCH_TEST_CONDA_PYTHON does not name a Python from conda-forge"
    )
