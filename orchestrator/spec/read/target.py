"""One variant of a spec: its steps, its oracle and all that they run in."""

import math
import os
from pathlib import Path

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.conditions.logic import AllOf
from nyx_orch.orchestrator.conditions.named_tests import tests_oracle
from nyx_orch.orchestrator.permissions import path_grant
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.case import Target
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.values import read_fixtures, read_variables
from nyx_orch.orchestrator.spec.model import EnvironmentSpec, Step, Symlink
from nyx_orch.orchestrator.spec.read.build import read_build, read_tools
from nyx_orch.orchestrator.spec.read.chain_steps import UsedFile, read_steps
from nyx_orch.orchestrator.spec.read.environment import ServiceNames, read_environment
from nyx_orch.orchestrator.spec.read.sandbox import read_sandbox
from nyx_orch.orchestrator.spec.read.step import Setting, read_harness_spec
from nyx_orch.orchestrator.spec.templates.deferred import Deferred
from nyx_orch.orchestrator.steps.table import TEST_RUNNERS

# As long as the real ones, and of the same letters.
_MADE_UP_PASS = {
    "canary": "c4n4ry0f4tr14lp4ss000000",
    "unique": "un1qu3w0rd00",
    "callback_url": "http://127.0.0.1:49153",
}
_SETTLE = 0.5


def read_target(spec: Field, used_file: UsedFile, rule: int | None = None) -> Target:
    """What is wrong is noted in the reading's problems, and the target is then not to be run."""
    sandbox = read_sandbox(spec)
    folder = spec.reading.document.source.folder
    workspace = spec.attempt(lambda: _read_workspace(spec, folder), folder)
    setting = Setting(workspace, sandbox.timeout, dict(_MADE_UP_PASS), sandbox.memory)
    spec.reading.watchers.append(setting.note)
    target = Target(
        workspace=workspace,
        sandbox=sandbox,
        steps=(),
        oracle=Deferred(AllOf(())),
        control_shows=None,
        settle=spec.get("settle", lambda settle: settle.duration(may_be_zero=True), _SETTLE),
        tools=spec.get("tools", read_tools, ()),
    )
    runner = _test_runner(spec)
    if spec.value["kind"] == "Chain":
        target, steps = _read_chain(spec, target, setting, used_file)
        if rule is not None:
            from nyx_orch.orchestrator.spec.read.access import read_rule

            target = spec.get("access", lambda f: read_rule(f, rule, target, setting, used_file), target)
            steps = list(target.steps)
    elif runner:
        steps = [spec.attempt(lambda: TEST_RUNNERS[runner](spec, setting.scope(setting.names)), None)]
    else:
        steps = [spec.attempt(lambda: read_harness_spec(spec, setting), None)]

    names = dict(setting.names)
    if with_payload := [
        step.payloads[0].sample.text if step else "x" for step in steps if not step or step.payloads
    ]:
        names["payload"] = with_payload[-1]
    condition = setting.condition(steps[-1] if steps else None, names)
    oracle = spec.get("oracle", condition, target.oracle)
    if runner:
        oracle = Deferred(tests_oracle(oracle.sample))
    control_shows = spec.get("control_shows", condition, None)
    spec.reading.watchers.pop()
    if last := steps and steps[-1]:
        steps[-1] = replace(last, reads_output_of=last.reads_output_of | setting.take_outputs_read())
    target = replace(
        target,
        steps=tuple(step for step in steps if step),
        tools=tuple(
            dict.fromkeys([*target.tools, *(t for step in steps if step for t in step.action.tools)])
        ),
        build=spec.get("build", lambda build: read_build(build, spec, target, names), None),
        oracle=oracle,
        control_shows=control_shows,
        named_services=setting.services.of_compose,
        uses=frozenset(spec.reading.used),
    )
    if not spec.reading.problems:
        _check_whole(spec, target, setting)
    # Conditions outlive the reading, and these would keep a payload in memory with them.
    setting.callbacks.clear()
    return target


def _test_runner(spec: Field) -> str | None:
    harness = spec.value.get("harness")
    is_harness = spec.value["kind"] == "Harness" and isinstance(harness, dict)
    return next((key for key in TEST_RUNNERS if is_harness and key in harness), None)


def _read_workspace(spec: Field, folder: Path) -> Path:
    if "workspace" in spec:
        return spec["workspace"].host_folder()
    if not spec.reading.permissions.may_read(folder, spec.reading.spec_folder):
        grant = path_grant(folder)
        hint = f"move the spec into a project's folder, or pass {grant}"
        spec.refuse(f"the workspace would be {folder}, which a spec may not read unasked", hint, grant)
    return folder


def _read_chain(
    spec: Field, target: Target, setting: Setting, used_file: UsedFile
) -> tuple[Target, list[Step | None]]:
    setting.services = ServiceNames.declared_in(spec)
    setting.names["services"] = setting.services.addresses
    of_a_pass = dict(setting.names)
    environment = spec.get(
        "environment",
        lambda env: read_environment(env, target.workspace, of_a_pass, setting.services),
        EnvironmentSpec(),
    )
    setting.repos = {each.repo.name: each.repo.path for each in environment.repos}
    reset = spec.get(
        "environment", lambda env: env.get("reset", lambda f: _read_reset(f, setting, used_file), ()), ()
    )
    target = replace(
        target,
        environment=replace(environment, reset=reset),
        env=spec.get(
            "sandbox",
            lambda s: s.get("env", lambda f: f.deferred(read_variables, of_a_pass), target.env),
            target.env,
        ),
        files=spec.get("files", lambda files: files.deferred(read_fixtures, of_a_pass), target.files),
    )
    return target, spec.get("steps", lambda steps: read_steps(steps, setting, used_file), [])


def _read_reset(field: Field, setting: Setting, used_file: UsedFile) -> tuple[Step, ...]:
    """Its steps and the chain's know nothing of each other, and it is no part of the test."""
    own = replace(setting, names=dict(setting.names), compared=[], outputs_read=set())
    field = replace(field, reading=replace(field.reading, pinned=[]))
    steps = tuple(step for step in read_steps(field, own, used_file) if step)
    setting.take_outputs_read()
    if varied := next((step for step in steps if step.payloads), None):
        field.report(
            f"the step `{varied.id}` has a payload, and a reset is the same for every pass", "remove it"
        )
    return steps


def _check_whole(spec: Field, target: Target, setting: Setting) -> None:
    if "callback_url" not in target.uses:
        for callback in setting.callbacks:
            hint = 'hand it to the code, as in `payload: {template: "{{ callback_url }}"}`'
            callback.report("this could never hold, since nothing uses `callback_url`", hint)
    environment = target.environment
    if (environment.reuse or environment.share) and "unique" in target.given_to_services:
        key = "reuse" if environment.reuse else "share"
        message = "services that outlive a pass would keep the `unique` of the first, and the steps would not"
        spec["environment"][key].report(message, f"use `unique` only in steps, or remove `{key}`")
    if environment.reset and not environment.reuse and environment.share is None:
        message = "each pass gets new services, so this would never run"
        spec["environment"]["reset"].report(message, "add `share: true`")
    if target.environment.repos and any(isinstance(each, Symlink) for each in target.files.sample.values()):
        hint = "make the link in a step, or put it in the `files` of a Harness that a step `uses`"
        spec["files"].report("a `link` cannot be laid into the containers of `environment.repos`", hint)
    if target.control_shows and not (target.has_control or target.has_one_pass):
        spec["control_shows"].report("no step has a `control`, so this would never be checked", "add one")
    if all(is_same for _, is_same in setting.compared):
        for payload, _ in setting.compared:
            message = "the payload is the same as the control, so no pass could show the bug"
            payload.report(message, "make the control a harmless input")
    counts = (max(len(step.payloads), len(step.controls), len(step.witnesses), 1) for step in target.steps)
    if math.prod(counts) > limits.PASSES:
        spec["steps"].report(
            f"the payloads of these steps make more than {limits.PASSES:,} passes", "use fewer"
        )
    cwd = target.sandbox.cwd
    if cwd != "." and spec.value["kind"] == "Harness" and not os.path.isdir(target.workspace / cwd):
        made_by_fixtures = any(path.startswith(f"{cwd}/") for path in target.steps[0].files.sample)
        if not (made_by_fixtures or target.build):
            spec["sandbox"]["cwd"].report(
                f"the workspace has no folder `{cwd}`", "it is relative to the workspace"
            )
