import pytest

from nyx_orch.orchestrator import observations
from nyx_orch.orchestrator.conditions import named_tests
from nyx_orch.orchestrator.conditions.ending import SlowerThan
from nyx_orch.orchestrator.conditions.logic import AllOf
from nyx_orch.orchestrator.observations import Observation, Raised


def outcome(status, name="t.py::a", raised=None):
    return observations.TestResult(
        id=name, status=observations.TestStatus(status), raised=raised and Raised(names=raised)
    )


@pytest.mark.parametrize("status", observations.TestStatus)
@pytest.mark.parametrize("may_skip_some", [False, True])
def test_only_a_pass_is_silent_and_only_a_failure_fires(status, may_skip_some):
    tests = (outcome(status),)
    fault = named_tests.obstacle(tests, ["t.py::a"], may_skip_some)
    assert (fault is None) == (status in ("passed", "failed"))
    assert named_tests.tests_oracle(AllOf(())).evaluate([Observation(tests=tests)], None).holds is (
        status == "failed"
    )


@pytest.mark.parametrize(
    ("status", "names", "may_skip_some", "wanted"),
    [
        ("skipped", ["t.py"], False, None),
        ("skipped", ["t.py::a", "t.py::ab"], False, "no_test"),
        ("skipped", ["t.py", "t.py::a"], False, "no_test"),
        ("skipped", ["t.py::a", "t.py::ab"], True, None),
        ("error", ["t.py"], True, "test_error"),
    ],
)
def test_what_a_passing_test_excuses(status, names, may_skip_some, wanted):
    fault = named_tests.obstacle([outcome(status), outcome("passed", "t.py::ab")], names, may_skip_some)
    assert (fault and fault.reason) == wanted


def test_an_exception_fails_a_test_only_if_its_body_raised_one_that_the_oracle_names():
    tests = [
        outcome("raised", raised=("KeyError", "LookupError")),
        outcome("raised", raised=("OSError",)),
        outcome("raised"),
        outcome("error", raised=("LookupError",)),
    ]
    assert [each.status for each in named_tests.counting(tests, ["LookupError"])] == [
        "failed",
        "raised",
        "raised",
        "error",
    ]


def test_the_written_oracle_counts_beside_the_tests():
    oracle = named_tests.tests_oracle(SlowerThan(1))
    assert oracle.evaluate([Observation(elapsed=2)], None).holds
    assert named_tests.TestFails().evaluate([], None).holds is None


def test_an_excused_skip_hides_no_other():
    tests = [outcome("skipped", "t.py::a[1]"), outcome("passed", "t.py::a[2]"), outcome("skipped", "t.py::b")]
    assert named_tests.obstacle(tests[:2], ["t.py::a"], False) is None
    assert (
        "t.py::b"
        in named_tests.obstacle([*tests[2:], outcome("passed", "u.py::a")], ["t.py", "u.py"], False).message
    )
    assert "t.py::b" in named_tests.obstacle(tests[2:], ["another.py"], False).message
    assert "t.py::b" in named_tests.obstacle(tests, ["t.py::a", "t.py::b"], False).message
