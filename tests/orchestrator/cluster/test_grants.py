from pathlib import Path

import pytest

from nyx_orch.backends.contract import Strength
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.cluster.worker.grants import narrowed

ALL = {
    "paths": (Path("/srv/a"), Path("/srv/b/inner"), Path("/srv/c")),
    "writable": (Path("/srv/out"),),
    "loopback_ports": (5432, 6379),
    "host_access": True,
    "open_network": True,
}


def test_a_worker_offers_nothing_of_its_own_unasked(terms):
    assert narrowed(terms(**ALL, install=True)) == terms(install=True)


def test_only_what_both_name_is_granted(terms, monkeypatch):
    monkeypatch.setenv("NYX_ORCH_ALLOW_PATH", "/srv/a/inner:/srv/b:/srv/cc:/srv/out")
    monkeypatch.setenv("NYX_ORCH_ALLOW_LOOPBACK", "5432 637 8080")
    monkeypatch.setenv("NYX_ORCH_ALLOW_HOST_ACCESS", "1")
    monkeypatch.setenv("NYX_ORCH_ALLOW_OPEN_NETWORK", "0")
    granted = narrowed(terms(**ALL)).permissions
    assert set(map(str, granted.paths)) == {"/srv/a/inner", "/srv/b/inner", "/srv/out"}
    assert (granted.writable, granted.loopback_ports) == ((), (5432,))
    assert (granted.host_access, granted.open_network) == (True, False)
    assert narrowed(terms()) == terms()


def test_the_stricter_minimum_holds(terms, monkeypatch):
    monkeypatch.setenv("NYX_ORCH_MIN_ISOLATION", "container")
    assert narrowed(terms()).minimum is Strength.CONTAINER
    assert narrowed(replace(terms(), minimum=Strength.VM)).minimum is Strength.VM
    monkeypatch.setenv("NYX_ORCH_MIN_ISOLATION", "strong")
    with pytest.raises(ValueError, match="must be os, container or vm"):
        narrowed(terms())
