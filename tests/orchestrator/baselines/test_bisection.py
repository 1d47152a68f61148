"""The search itself, on real histories, with a file that says which side a commit is on."""

from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nyx_orch.orchestrator.baselines.history.bisection import Bisection, Change, Side, narrow
from nyx_orch.orchestrator.baselines.history.repository import Repository
from support.history import Repo

BEFORE, AFTER, UNKNOWN = ({"side": side.name} for side in Side)


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path)


@pytest.fixture
def bisection(repo):
    return Bisection(Repository(repo.path), cache(lambda commit: Side[repo.git("show", f"{commit}:side")]))


@given(st.integers(1, 200), st.integers(1, 200), st.sets(st.integers(1, 400), max_size=25))
def test_the_range_is_as_narrow_as_the_skips_allow(before, after, skipped):
    sides = [Side.BEFORE] * before + [Side.AFTER] * after
    sides[:-1] = [Side.UNKNOWN if index in skipped else side for index, side in enumerate(sides[:-1])]
    low, high = narrow(range(len(sides)), sides.__getitem__)
    assert (sides[low], sides[high]) == (Side.BEFORE, Side.AFTER)
    assert set(sides[low + 1 : high]) <= {Side.UNKNOWN}


@pytest.mark.parametrize(("broken", "most"), [(0, 18), (30_000, 70)])
def test_few_commits_are_tried(broken, most):
    sides = [Side.BEFORE] * 40_000 + [Side.UNKNOWN] * broken + [Side.AFTER] * 25_000
    tried = []
    found = narrow(range(len(sides)), lambda index: tried.append(index) or sides[index])
    assert found == (39_999, 40_000 + broken)
    assert len(tried) <= most


def test_a_change_on_a_merged_branch(repo, bisection):
    old = repo.commit(BEFORE)
    repo.git("switch", "-c", "topic")
    repo.commit({"a": ""})
    change = repo.commit(AFTER)
    repo.commit({"b": ""})
    repo.git("switch", "main")
    repo.commit({"c": ""})
    repo.merge("topic")
    new = repo.commit()
    assert bisection.between(old, new) == bisection.back_from(new) == Change(change, (change,))


def test_a_branch_from_before_the_bug_did_not_fix_it(repo, bisection):
    repo.commit(AFTER)
    repo.git("branch", "topic")
    old = repo.commit(BEFORE)
    repo.git("switch", "topic")
    repo.commit({"a": ""})
    repo.git("switch", "main")
    repo.merge("topic")
    fix = repo.commit(AFTER)
    assert bisection.between(old, repo.commit()).suspects == (fix,)


@pytest.mark.parametrize("branch_begins", [BEFORE, AFTER])
def test_a_change_made_by_the_merge_itself(repo, bisection, branch_begins):
    repo.commit(branch_begins)
    repo.git("switch", "-c", "topic")
    repo.commit({"a": ""})
    repo.git("switch", "main")
    old = repo.commit(BEFORE)
    repo.git("merge", "--no-commit", "--no-ff", "topic")
    merge = repo.commit(AFTER)
    assert bisection.between(old, merge).suspects == (merge,)


def test_an_old_end_that_only_a_second_parent_leads_to(repo, bisection):
    repo.commit(BEFORE)
    repo.git("switch", "-c", "release")
    old = repo.commit({"a": ""})
    repo.git("switch", "main")
    fix = repo.commit(AFTER)
    assert bisection.between(old, repo.merge("release")).suspects == (fix,)


def test_a_branch_that_cannot_be_judged_stays_suspect(repo, bisection):
    old = repo.commit(BEFORE)
    repo.git("switch", "-c", "topic")
    broken = repo.commit(UNKNOWN)
    repo.git("switch", "main")
    repo.git("merge", "--no-commit", "--no-ff", "topic")
    merge = repo.commit(AFTER)
    assert set(bisection.between(old, merge).suspects) == {merge, broken}


def test_looking_back_to_the_first_commit(repo, bisection):
    first = repo.commit(AFTER)
    repo.commit()
    assert bisection.back_from(repo.commit()) == Change(first, (first,))


def test_looking_back_to_where_nothing_can_be_judged(repo, bisection):
    first, second = repo.commit(UNKNOWN), repo.commit(AFTER)
    assert bisection.back_from(repo.commit()) == Change(second, (second, first), is_open=True)
