import os

import pytest
from hypothesis import HealthCheck, settings

from support.host import lacking, why_no_sandbox

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_sandbox: skipped where birdcage does not work")
    if why_no_sandbox():
        # The suite's specs are our own, and reach only for canaries of its own making.
        os.environ["NYX_ORCH_MIN_ISOLATION"] = "none"


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("needs_sandbox") and why_no_sandbox():
        lacking("a sandbox")


def pytest_terminal_summary(terminalreporter):
    if reason := why_no_sandbox():
        terminalreporter.write_line(
            f"Specs ran without a sandbox, and the tests of confinement were skipped: {reason}", yellow=True
        )
