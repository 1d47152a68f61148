"""A Harness that names tests which the project has already."""

import os
from pathlib import Path

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.languages.read import read_requirements, read_runtime
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.values import read_fixtures, read_variables, read_word
from nyx_orch.orchestrator.spec.model import (
    DEFAULT_PYTHON,
    Action,
    NamedTests,
    Runtime,
    Step,
    Value,
    to_bytes,
)
from nyx_orch.orchestrator.spec.suite import Suite
from nyx_orch.orchestrator.spec.templates.deferred import Deferred
from nyx_orch.orchestrator.spec.templates.rendering import PASS_NAMES
from nyx_orch.orchestrator.steps.kind import StepScope
from nyx_orch.orchestrator.steps.named_tests.pytest import Pytest

_FOR_CODE = ("payload", "witness", "rejected_when", "control_shows")
_ORACLES = ("raised", "slower_than")

Ids = tuple[str, ...]


def read_pytest(spec: Field, scope: StepScope) -> Step:
    harness, workspace = spec["harness"], scope.workspace
    _check_keys(spec, "pytest", "args", "runtime", "requirements")
    named = harness["pytest"].each(_read_id)
    controls = spec.get("control", lambda control: control.each(_read_id), ())
    args = harness.get("args", lambda flags: flags.each(Field.fixed_text), ())
    harness.pin((named, controls, args))
    files = (workspace / each.partition("::")[0] for each in (*named, *controls))
    action = Pytest(
        runtime=harness.get("runtime", read_runtime, None) or _own_python(harness, workspace),
        requirements=harness.get("requirements", read_requirements, ()),
        tests=NamedTests(args=args, suite=Suite.around(workspace, files), may_skip_some="baseline" in spec),
    )
    return _step(spec, scope, action, named, controls)


def read_junit(spec: Field, scope: StepScope) -> Step:
    from nyx_orch.orchestrator.steps.named_tests.junit import ALL, JunitRunner

    harness = spec["harness"]
    _check_keys(spec, "tests", "junit", "only")
    if "junit" not in harness:
        raise harness.error("this lacks `junit`", "name the XML file that the runner writes")
    named = harness.get("only", lambda only: only.each(_read_name), (ALL,))
    controls = spec.get("control", lambda control: control.each(_read_name), ())
    argv = harness["tests"].without(*PASS_NAMES).each(read_word)
    harness.pin((named, controls, argv))
    action = JunitRunner(
        tests=NamedTests(
            args=argv, suite=Suite.of_any_language(scope.workspace), may_skip_some="baseline" in spec
        ),
        xml=harness["junit"].inside_view(os.path.normpath(harness["junit"].fixed_text())),
        controls=controls,
        tools=() if "/" in argv[0] else argv[:1],
    )
    return _step(spec, scope, action, named, controls)


def _check_keys(spec: Field, *own: str) -> None:
    harness = spec["harness"]
    unused = [spec[key] for key in _FOR_CODE if key in spec] + [
        harness[k] for k in harness.value if k not in own
    ]
    for field in unused:
        field.report(f"`{field.path[-1]}` would do nothing, since the tests say what runs", "remove it")
    spec.get("oracle", _check_oracle, None)


def _step(spec: Field, scope: StepScope, action: Action, named: Ids, controls: Ids) -> Step:
    """The named tests are its one trigger, and those of `control` its one control."""
    if both := [each for each in controls if each in named]:
        spec["control"].report(f"`{both[0]}` cannot both show the bug and be a control", "remove it here")
    sandbox = spec.get("sandbox", lambda sandbox: sandbox, None)
    env = sandbox and sandbox.get("env", lambda env: env.deferred(read_variables, scope.names), None)
    return Step(
        id="harness",
        action=action,
        workspace=scope.workspace,
        timeout=scope.timeout,
        payloads=_as_values(named),
        controls=_as_values(controls),
        env=env or Deferred({}),
        files=spec.get("files", lambda files: files.deferred(read_fixtures, scope.names), Deferred({})),
    )


def _own_python(harness: Field, workspace: Path) -> Runtime:
    """That of the activated environment, else that of the project's own, as `uv run` would choose."""
    if not ("VIRTUAL_ENV" in os.environ or "requirements" in harness):
        for folder in (workspace / ".venv", workspace / "venv"):
            if any(folder.glob("lib/*/site-packages/pytest")):
                return read_runtime(replace(harness, value=str(folder / "bin/python")))
    return DEFAULT_PYTHON


def _check_oracle(oracle: Field) -> None:
    for key in (key for key in oracle.value if key not in _ORACLES):
        hint = "a test fires by its own assertions, and with `raised` or `slower_than` by those too"
        oracle[key].report(f"`{key}` cannot judge a test", hint)


def _read_id(field: Field) -> str:
    if isinstance(field.value, dict):
        raise field.error("this is not the id of a test", "write it like tests/test_a.py::test_b")
    # The id of a row may well hold a payload such as `{{7*7}}`.
    name, bracket, row = field.as_typed().partition("[")
    text = Field(field.reading, field.path, name, field.scope).fixed_text() + bracket + row
    if "\n" in text:
        raise field.error("the id of a test has one line", "write a list of them")
    path, colons, test = text.partition("::")
    return field.inside_view(os.path.normpath(path)) + colons + test


def _read_name(field: Field) -> str:
    """It is never rendered, since a test's title may well hold a payload."""
    if isinstance(field.value, dict) or not (name := " ".join(field.as_typed().split())):
        raise field.error(
            "this is not the name of a test", "write it as the XML has it: name, or class::name"
        )
    return name


def _as_values(ids: Ids) -> tuple[Deferred[Value], ...]:
    return (Deferred(Value(to_bytes("\n".join(dict.fromkeys(ids))))),) if ids else ()
