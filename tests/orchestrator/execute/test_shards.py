from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from nyx_orch.orchestrator.execute.schedule.shards import shard_of_each

LABELS = st.lists(st.text(max_size=4), unique=True, max_size=30)
COUNTS = st.integers(1, 8)


@given(LABELS, COUNTS, st.dictionaries(st.text(max_size=4), st.floats(0, 1000)), st.randoms())
def test_every_spec_has_one_shard_whatever_the_order(labels, count, durations, random):
    shards = shard_of_each(labels, count, durations)
    assert set(shards) == set(labels)
    assert all(1 <= shard <= count for shard in shards.values())
    assert shard_of_each(random.sample(labels, len(labels)), count, durations) == shards


@given(LABELS, COUNTS)
def test_without_durations_a_spec_keeps_its_shard_as_others_come_and_go(labels, count):
    assert shard_of_each(labels[::2], count).items() <= shard_of_each(labels, count).items()


def test_the_split_is_the_same_on_every_machine():
    assert shard_of_each(["a", "b", "c", "d"], 1000) == {"a": 251, "b": 947, "c": 931, "d": 330}


def test_many_specs_spread_evenly():
    sizes = Counter(shard_of_each([f"finding-{number}" for number in range(3000)], 3).values())
    assert all(900 < size < 1100 for size in sizes.values())


@given(st.lists(st.floats(0.01, 100), min_size=8, max_size=40), COUNTS)
def test_with_durations_no_two_shards_differ_by_more_than_the_longest_spec(seconds, count):
    durations = {str(number): each for number, each in enumerate(seconds)}
    loads = dict.fromkeys(range(1, count + 1), 0.0)
    for label, shard in shard_of_each(list(durations), count, durations).items():
        loads[shard] += durations[label]
    assert max(loads.values()) - min(loads.values()) <= max(seconds) + 1e-6


def test_a_new_spec_counts_as_a_usual_one():
    shards = shard_of_each(["long", "a", "b", "new"], 2, {"long": 10, "a": 1, "b": 1})
    assert shards["long"] != shards["a"] == shards["b"] == shards["new"]
