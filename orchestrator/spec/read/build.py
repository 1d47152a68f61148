"""The `tools` and `build` keys."""

import re
from collections.abc import Callable
from typing import TypeVar

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.languages.read import read_code
from nyx_orch.orchestrator.languages.table import LANGUAGES
from nyx_orch.orchestrator.spec.case import Target
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.values import read_fixtures, read_variables, read_word
from nyx_orch.orchestrator.spec.model import NO_ENTRIES, Build
from nyx_orch.orchestrator.spec.problems import shortened
from nyx_orch.orchestrator.spec.templates.deferred import Deferred
from nyx_orch.orchestrator.spec.templates.rendering import PASS_NAMES, Names

T = TypeVar("T")

_TIMEOUT = 600.0


def read_tools(field: Field) -> tuple[str, ...]:
    return field.each(_read_tool)


def _read_tool(field: Field) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name := field.fixed_text(), re.ASCII):
        hint = "write a name such as `cargo`, and put its folder on PATH"
        raise field.error(f"`{shortened(name)}` is not the bare name of a program", hint)
    return name


def read_build(build: Field, spec: Field, target: Target, names: Names) -> Build:
    for service in target.environment.services:
        if not service.workspace.is_relative_to(target.workspace):
            message = f"the workspace of `{service.name}` lies outside the spec's, so it would not be built"
            build.report(message, "set `workspace` to a folder that holds it")
    build, files, env = build.without(*PASS_NAMES), NO_ENTRIES, NO_ENTRIES
    # These have been read before, and what is wrong with them has been said.
    if not spec.reading.problems:
        if "files" in spec:
            files = _of_no_pass(spec["files"], read_fixtures, names)
        if "sandbox" in spec and "env" in spec["sandbox"]:
            env = _of_no_pass(spec["sandbox"]["env"], read_variables, names)
    return Build(
        argv=_read_command(build[build.one_of("run") or ""]),
        timeout=build.get("timeout", Field.duration, min(_TIMEOUT, spec.reading.permissions.max_timeout)),
        env=env.sample | build.get("env", read_variables, {}),
        files=files,
    )


def _read_command(run: Field) -> tuple[str, ...]:
    if isinstance(run.value, list):
        return run.each(read_word)
    script = read_code(run, LANGUAGES["sh"])
    if "\0" in script or "@PAYLOAD" in script:
        raise run.error("a build is given no payload, and holds no NUL", "use the payload in the harness")
    # Without -e, a compiler that fails before the last line would go unnoticed.
    return "sh", "-ec", script


def _of_no_pass(whole: Field, read: Callable[[Field], dict[str, T]], names: Names) -> Deferred[dict[str, T]]:
    """The entries of a mapping that use no canary, payload or other name of a pass."""
    lasting = {
        key: value
        for key, value in whole.value.items()
        if not replace(whole, value={key: value}).deferred(read, names).uses
    }
    return replace(whole, value=lasting).deferred(read, names)
