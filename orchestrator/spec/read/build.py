"""The `tools` and `build` keys."""

import re

from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.problems import shortened


def read_tools(field: Field) -> tuple[str, ...]:
    return field.each(_read_tool)


def _read_tool(field: Field) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,99}", name := field.fixed_text(), re.ASCII):
        hint = "write a name such as `cargo`, and put its folder on PATH"
        raise field.error(f"`{shortened(name)}` is not the bare name of a program", hint)
    return name
