import functools

import pytest

from nyx_orch.backends.docker.engine import find_engine
from nyx_orch.backends.errors import BackendUnavailable
from nyx_orch.env_builder.compose.plan.stack_plan import plan_stack
from nyx_orch.env_builder.contract import EnvironmentRefused, Repo, StackRequest
from support.command import write
from support.host import lacking


@functools.cache
def _require_compose():
    try:
        find_engine().require_compose()
    except BackendUnavailable as unavailable:
        lacking(unavailable.reason)


@pytest.fixture
def repo(tmp_path):
    """Writes a repo: its compose file, and any other files."""

    def make(compose, others=None, name="shop", **options):
        write(tmp_path / name, {"compose.yaml": compose, **(others or {})})
        return Repo(name=name, path=tmp_path / name, **options)

    return make


@pytest.fixture
def plan():
    """Plans with nothing granted but the repos themselves."""
    _require_compose()

    def planned(*repos, may_read=lambda _: False, **options):
        def is_granted(path):
            return any(path.is_relative_to(repo.path.resolve()) for repo in repos) or may_read(path)

        return plan_stack(StackRequest(repos=repos, may_read=is_granted, **options))

    return planned


@pytest.fixture
def refusal(plan):
    """The objections to a plan, a line each."""

    def refused(*repos, **options):
        with pytest.raises(EnvironmentRefused) as caught:
            plan(*repos, **options)
        return [f"{each.repo}: {each.message}; {each.hint}" for each in caught.value.problems]

    return refused
