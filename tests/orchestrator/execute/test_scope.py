"""The contract of resources: shared by key within a scope, and closed after what needs them."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from nyx_orch.orchestrator.execute.resources.scope import Lifetime, Resource, ResourceScope


def logged(log, name, lifetime=Lifetime.RUN, needs=(), opening=lambda: None, closes=True):
    @contextmanager
    def open_it(scope):
        for need in needs:
            scope.get(need)
        log.append(f"+{name}")
        opening()
        yield object()
        log.append(f"-{name}")
        if not closes:
            raise OSError("busy")

    return Resource(lifetime, (name,), open_it)


def test_each_lives_as_long_as_its_scope_and_outlives_what_needs_it():
    log = []
    listener = logged(log, "listener", Lifetime.PASS)
    services = logged(log, "services", Lifetime.PASS, needs=[logged(log, "images"), listener])
    with closing(ResourceScope(Lifetime.RUN)) as run:
        for _ in range(2):
            with closing(ResourceScope(Lifetime.PASS, run)) as scope:
                assert scope.get(services) is scope.get(services)
    assert log == ["+images", *["+listener", "+services", "-services", "-listener"] * 2, "-images"]


def test_a_resource_cannot_need_one_that_ends_before_it():
    build = logged([], "build", needs=[logged([], "listener", Lifetime.PASS)])
    with pytest.raises(KeyError):
        ResourceScope(Lifetime.PASS, ResourceScope(Lifetime.RUN)).get(build)


def test_a_slow_opening_is_shared_and_holds_up_no_other():
    log, scope, gate = [], ResourceScope(Lifetime.RUN), threading.Event()
    with ThreadPoolExecutor(4) as pool:
        asked = [pool.submit(scope.get, logged(log, "slow", opening=gate.wait)) for _ in range(4)]
        scope.get(logged(log, "other", opening=gate.set))
    assert len({each.result() for each in asked}) == log.count("+slow") == 1


def test_a_failure_to_open_is_remembered_until_it_is_discarded():
    log, scope = [], ResourceScope(Lifetime.RUN)
    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            scope.get(logged(log, "build", opening=lambda: 1 / 0))
    assert log == ["+build"]
    working = logged(log, "build")
    assert scope.find(working) is None
    scope.discard(working)
    assert scope.get(working) is scope.find(working)


def test_one_that_fails_to_close_leaves_no_other_open():
    log, scope = [], ResourceScope(Lifetime.RUN)
    scope.get(logged(log, "stack", needs=[logged(log, "images")], closes=False))
    with pytest.raises(OSError, match="busy"):
        scope.close()
    assert log[-2:] == ["-stack", "-images"]
