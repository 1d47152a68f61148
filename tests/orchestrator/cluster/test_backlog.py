from types import SimpleNamespace

from nyx_orch.backends.contract import Lane
from nyx_orch.orchestrator.cluster.client.backlog import Backlog, Ticket


def backlog_of(*tickets):
    backlog = Backlog()
    for index, (lane, history) in enumerate(tickets):
        backlog.add(Ticket(index, SimpleNamespace(lane=lane), **history))
    return backlog


def test_a_worker_takes_the_earliest_that_it_may():
    backlog = backlog_of(
        (Lane.CHAIN, {}),
        (Lane.FAST, {"refusals": {"a": "no"}}),
        (Lane.FAST, {"lost_on": ["c"]}),
        (Lane.FAST, {}),
    )
    assert backlog.take(Lane.FAST, "a", has_suspect=True).index == 3
    assert backlog.take(Lane.FAST, "a", has_suspect=True) is None
    assert [backlog.take(Lane.FAST, "b", has_suspect=False).index for _ in range(2)] == [1, 2]
    assert backlog.take(Lane.CHAIN, "a", has_suspect=False).index == 0
    assert not backlog


def test_a_case_is_stranded_only_when_every_worker_of_its_lane_has_refused():
    backlog = backlog_of(
        (Lane.FAST, {"refusals": {"a": "no"}}),
        (Lane.FAST, {"refusals": {"a": "no", "b": "no"}}),
        (Lane.CHAIN, {}),
    )
    assert [ticket.index for ticket in backlog.stranded({Lane.FAST: {"a", "b"}})] == [1]
    assert [ticket.index for ticket in backlog.stranded({Lane.FAST: {"a", "b"}, Lane.CHAIN: set()})] == [2]
