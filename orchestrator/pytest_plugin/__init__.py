"""`pytest --nyx-orch` runs specs as tests. Every pytest beside nyx-orch loads this, so it imports nothing."""

import pytest


def pytest_addoption(parser: "pytest.Parser") -> None:
    parser.addoption("--nyx-orch", action="store_true", help="Also collect nyx-orch specs, each as a test.")


def pytest_configure(config: "pytest.Config") -> None:
    if config.getoption("nyx_orch"):
        from nyx_orch.orchestrator.pytest_plugin.specs import Specs

        config.pluginmanager.register(Specs(config), "nyx_orch_specs")
