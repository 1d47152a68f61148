"""Read the one grammar of `oracle`, `control_shows`, `rejected_when`, `check` and `until`."""

from nyx_orch.orchestrator.conditions.base import ConditionSite
from nyx_orch.orchestrator.conditions.logic import AllOf, AnyOf, Not, Unknown
from nyx_orch.orchestrator.conditions.table import CONDITIONS
from nyx_orch.orchestrator.spec.condition import Condition
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.problems import SpecError


def read_condition(field: Field, site: ConditionSite) -> Condition:
    keys = [key for key in field.value if key in CONDITIONS or key in ("any", "not")]
    if not keys:
        if field.path in field.reading.faults.suspect:
            raise SpecError
        raise field.error("this condition is empty", "add one, such as `output_contains`")
    found = [field.attempt(lambda: _read_key(field[key], key, site), None) for key in keys]  # noqa: B023
    parts = tuple(part for part in found if part is not None)
    if len(parts) < len(keys):
        raise SpecError
    if {"exit_code", "signal"} <= set(keys):
        raise field.error(
            "a process cannot end with both an `exit_code` and a `signal`", "put them under `any`"
        )
    return parts[0] if len(parts) == 1 else AllOf(parts)


def _read_key(field: Field, key: str, site: ConditionSite) -> Condition:
    if key == "any":
        return AnyOf(field.each(lambda part: read_condition(part, site)))
    if key == "not":
        return Not(read_condition(field, site))
    kind = CONDITIONS[key]
    if site.shows and kind.requires:
        site.shows.require(field, kind.requires)
    before = len(field.scope.missed)
    condition = kind.read(field, site)
    return Unknown(condition) if len(field.scope.missed) > before else condition
