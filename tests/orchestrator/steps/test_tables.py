import json

from nyx_orch.orchestrator.languages.table import LANGUAGES
from nyx_orch.orchestrator.spec.parse.schema import schema_text
from nyx_orch.orchestrator.steps.table import HARNESS_FORMS, KINDS, TEST_RUNNERS

DEFINITIONS = json.loads(schema_text("spec"))["$defs"]


def test_the_schema_allows_just_the_languages_that_have_a_driver():
    assert DEFINITIONS["harness"]["properties"]["lang"]["enum"] == list(LANGUAGES)


def test_the_schema_has_the_key_of_each_kind_and_form():
    assert KINDS.keys() <= DEFINITIONS["step"]["properties"].keys()
    assert HARNESS_FORMS.keys() | TEST_RUNNERS.keys() <= DEFINITIONS["harness"]["properties"].keys()
