"""One rule of an access table as a chain: the roles that it allows are witnesses, and the rest triggers."""

from collections.abc import Sequence
from typing import NamedTuple

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.conditions.status_and_headers import Success
from nyx_orch.orchestrator.spec.case import AccessRole, Target
from nyx_orch.orchestrator.spec.condition import Condition
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import Step, Value
from nyx_orch.orchestrator.spec.problems import SpecError, suggest
from nyx_orch.orchestrator.spec.read.chain_steps import UsedFile, read_steps
from nyx_orch.orchestrator.spec.read.step import Setting, read_step
from nyx_orch.orchestrator.spec.templates.deferred import Deferred
from nyx_orch.orchestrator.spec.templates.rendering import Lookup
from nyx_orch.orchestrator.spec.templates.unknown import unknown_step

Logins = dict[str, tuple[Step, ...]]


class _Rule(NamedTuple):
    request: Step
    shows: Deferred[Condition]
    reads_steps: bool


def read_rule(access: Field, index: int, target: Target, setting: Setting, used_file: UsedFile) -> Target:
    logins = access["roles"].mapped(lambda steps: _read_login(steps, setting, used_file))
    shared = _shared_outputs(logins)
    setting.names["steps"] = {step_id: unknown_step(outputs) for step_id, outputs in shared.items()}
    field = access["rules"][index]
    rule = _read_rule(field, logins, setting)
    field["allow"].pin(allow := _read_allow(field, logins))
    denied = [name for name in logins if name not in allow]
    refusal = setting.condition(rule.request, setting.names)
    rejected_when = rule.request.rejected_when or access.get("rejected_when", refusal, None)
    request = replace(
        rule.request,
        payloads=tuple(Deferred(Value(name.encode())) for name in denied),
        witnesses=tuple(Deferred(Value(name.encode())) for name in logins if name in allow),
        rejected_when=rejected_when if denied else None,
    )
    roles, earlier = [], list[Step]()
    for name, login in logins.items():
        proof = None
        if login and name in denied:
            _check_login_is_sent(field, rule, name, logins, allow)
            proof = None if login[-1].check else _proof_of_login(access, name, logins, setting)
        roles.append(AccessRole(name, login, request, rule.shows, name in allow, proof))
        earlier += (*login, proof.request) if proof else login
    return replace(
        target,
        steps=(*earlier, request),
        oracle=rule.shows,
        access_roles=tuple(roles),
        blank_steps={
            step_id: {"stdout": "", "status": 0, "outputs": dict.fromkeys(outputs, "")}
            for step_id, outputs in shared.items()
        },
    )


def _read_login(field: Field, setting: Setting, used_file: UsedFile) -> tuple[Step, ...]:
    read = read_steps(field, setting, used_file)
    if len(steps := tuple(filter(None, read))) < len(read):
        raise SpecError
    for step in (step for step in steps if step.payloads):
        raise field.error(f"the step `{step.id}` has a `payload`, and a role only logs in", "remove it")
    return steps


def _shared_outputs(logins: Logins) -> dict[str, list[str]]:
    """A rule may read only what every login gives: an empty token would be refused for the wrong reason."""
    first, *others = [
        {step.id: step.outputs.sample for step in steps} for steps in logins.values() if steps
    ] or [{}]
    return {
        step_id: [name for name in outputs if all(name in other[step_id] for other in others)]
        for step_id, outputs in first.items()
        if all(step_id in other for other in others)
    }


def _read_allow(rule: Field, logins: Logins) -> tuple[str, ...]:
    def read_role(role: Field) -> str:
        if (name := role.fixed_text()) not in logins:
            raise role.error(f"there is no role `{name}`", suggest(name, logins, "add it to `roles`"))
        return name

    return rule["allow"].each(read_role)


def _read_rule(field: Field, logins: Logins, setting: Setting) -> _Rule:
    step_id = field["id"].as_typed()
    if any(step.id == step_id for steps in logins.values() for step in steps):
        step_id += "-rule"
    field.one_of("http", "browser")
    lookups: list[Lookup] = []
    watched = replace(
        field, reading=replace(field.reading, watchers=[*field.reading.watchers, lookups.append])
    )
    request = replace(read_step(watched, setting, None), id=step_id)
    # What the answer must show cannot hang on a login that some role lacks.
    names = setting.names if all(logins.values()) else setting.names | {"steps": {}}
    shows = field.get("shows", setting.condition(request, names), Deferred[Condition](Success()))
    return _Rule(request, shows, any(lookup[0] == "steps" for lookup in lookups))


def _check_login_is_sent(field: Field, rule: _Rule, role: str, logins: Logins, allow: Sequence[str]) -> None:
    """Else it would be refused as a guest. If no allowed role's login is sent either, they show that."""

    def jars_of(name: str) -> set[str]:
        return {step.action.cookie_jar for step in logins[name] if step.action.cookie_jar}

    jar, jars = rule.request.action.cookie_jar, jars_of(role)
    if jar in jars or (rule.reads_steps and not (jar and jars)):
        return
    if any(jar in jars_of(name) for name in allow) or (jars and not allow):
        hint = (
            f"write `client: {min(jars)}`" if jars else "send a token, as in {{ steps.login.outputs.token }}"
        )
        field.report(f"this request would not carry the login of `{role}`", hint)


def _proof_of_login(access: Field, role: str, logins: Logins, setting: Setting) -> AccessRole:
    """The role at the narrowest rule that allows it and no guest."""
    allows = enumerate(access["rules"].each(lambda rule: _read_allow(rule, logins)))
    fitting = [(len(allow), at) for at, allow in allows if role in allow and all(map(logins.get, allow))]
    if not fitting:
        raise access["roles"][role].error(
            f"`{role}` could be logged out unnoticed: no rule that needs a login allows it",
            "give its last step a `check` that only a login meets",
        )
    rule = _read_rule(access["rules"][min(fitting)[1]], logins, setting)
    request = replace(rule.request, rejected_when=None)
    return AccessRole(role, logins[role], request, rule.shows, is_allowed=True, is_login_proof=True)
