from types import SimpleNamespace

from nyx_orch.backends.contract import Lane
from nyx_orch.orchestrator.cluster.client.backlog import Backlog, Ticket

BOTH = {"a", "b"}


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
    suspect = [Ticket(9, None, lost_on=["c"])]
    assert backlog.take(Lane.FAST, "a", suspect, BOTH).index == 3
    assert backlog.take(Lane.FAST, "a", suspect, BOTH) is None
    assert [backlog.take(Lane.FAST, "b", [], BOTH).index for _ in range(2)] == [1, 2]
    assert backlog.take(Lane.CHAIN, "a", [], BOTH).index == 0
    assert not backlog


def test_a_small_group_stays_with_its_worker_and_takes_turns_there():
    backlog = backlog_of(*[(Lane.CHAIN, {"group": 0, "turn": 0})] * 3, (Lane.CHAIN, {}))
    first = backlog.take(Lane.CHAIN, "a", [], BOTH)
    assert backlog.take(Lane.CHAIN, "b", [], BOTH).index == 3
    assert backlog.take(Lane.CHAIN, "b", [], BOTH) is None
    assert backlog.take(Lane.CHAIN, "a", [first], BOTH) is None
    with first.step_aside():
        assert backlog.take(Lane.CHAIN, "a", [first], BOTH).index == 1
    assert backlog.take(Lane.CHAIN, "b", [], {"b"}).index == 2


def test_a_large_group_is_worth_a_second_worker():
    backlog = backlog_of(*[(Lane.FAST, {"group": 0})] * 20)
    taken = [backlog.take(Lane.FAST, address, [], {*"abc"}) for address in "abc"]
    assert [each and each.index for each in taken] == [0, 1, None]


def test_a_case_is_stranded_only_when_every_worker_of_its_lane_has_refused():
    backlog = backlog_of(
        (Lane.FAST, {"refusals": {"a": "no"}}),
        (Lane.FAST, {"refusals": {"a": "no", "b": "no"}}),
        (Lane.CHAIN, {}),
    )
    assert [ticket.index for ticket in backlog.stranded({Lane.FAST: {"a", "b"}})] == [1]
    assert [ticket.index for ticket in backlog.stranded({Lane.FAST: {"a", "b"}, Lane.CHAIN: set()})] == [2]
