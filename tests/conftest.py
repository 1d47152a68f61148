import os

import pytest
from hypothesis import HealthCheck, settings

from support.host import lacking, why_no_sandbox

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# The files of tests/e2e that also run where no sandbox works. The others expect confinement somewhere.
_WITHOUT_A_SANDBOX = (
    *("baseline_git", "bisect", "ci_files", "docs", "doctor", "init"),
    *("parts", "python_driver", "reports", "selection", "setuid", "shards"),
)


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_sandbox: skipped where birdcage does not work")
    if why_no_sandbox():
        # The suite's specs are our own, and reach only for canaries of its own making.
        os.environ["NYX_ORCH_MIN_ISOLATION"] = "none"


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    expects_one = (
        item.path.parent.name == "e2e" and item.path.stem.removeprefix("test_") not in _WITHOUT_A_SANDBOX
    )
    if (expects_one or item.get_closest_marker("needs_sandbox")) and why_no_sandbox():
        lacking("a sandbox")


def pytest_terminal_summary(terminalreporter):
    if reason := why_no_sandbox():
        terminalreporter.write_line(
            f"Specs ran without a sandbox, and the tests that need one were skipped: {reason}", yellow=True
        )
