import json

import jsonschema_rs
import pytest

from nyx_orch.orchestrator.conditions.table import CONDITIONS
from nyx_orch.orchestrator.spec.parse.schema import schema_text
from support.specs import chain, errors, harness

SCHEMA = json.loads(schema_text("spec"))
PUBLISHED = jsonschema_rs.validator_for(SCHEMA)
STEP = {"run": "true"}


def own_keys(name):
    return list(SCHEMA["$defs"][name]["properties"])


def test_the_schema_has_the_conditions_of_the_table():
    assert set(own_keys("conditionKeys")) == {*CONDITIONS, "any", "not"}


@pytest.mark.parametrize(
    ("key", "spec"),
    [
        *((key, chain(STEP, **{key: "x"})) for key in own_keys("harnessSpec")),
        *((key, harness(**{key: "x"})) for key in own_keys("chainSpec")),
        *((key, harness(oracle={"exit_code": 1, key: "1s"})) for key in own_keys("until")),
    ],
)
def test_a_key_is_refused_where_only_its_neighbours_belong(tmp_path, key, spec):
    assert not PUBLISHED.is_valid(spec)
    assert [each.message for each in errors(tmp_path, spec)] == [f"unknown key `{key}`"]


@pytest.mark.parametrize(("typed", "meant"), [("withn", "within"), ("exit_cod", "exit_code")])
def test_a_typo_is_matched_with_own_and_shared_keys(tmp_path, typed, meant):
    (problem,) = errors(tmp_path, chain(STEP | {"until": {"signal": 9, typed: 1}}))
    assert f"`{meant}`" in problem.hint
