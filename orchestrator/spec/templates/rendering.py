"""Render one string, once.

A string that only looks names up is filled in here, exactly as Jinja would: that is nearly every
template, and it saves the start of Jinja. Anything else goes to Jinja in the bounded worker.
"""

import json
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from nyx_orch.backends.errors import MissingGrant
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.problems import suggest
from nyx_orch.orchestrator.spec.templates.bounded import OverLimit, call_bounded

Names = Mapping[str, Any]
# A name with the keys that follow it, as far as they are spelled out: ("steps", "login", "stdout").
Lookup = tuple[str, ...]

PASS_NAMES = frozenset({"canary", "unique", "callback_url", "services", "payload", "steps"})

_LOOKUP = re.compile(r"\{\{ *([A-Za-z_]\w*(?:\.[A-Za-z_]\w*)*) *\}\}", re.ASCII)
_TAG_START = re.compile(r"\{[{%#]")

_WHERE_KNOWN = {
    "canary": "`canary` is new for each pass, and this setting is fixed before any",
    "unique": "`unique` is new for each pass, and this setting is fixed before any",
    "callback_url": "`callback_url` is new for each pass, and this setting is fixed before any",
    "payload": "`payload` is known only in a step or harness that has one, and in conditions",
    "services": "`services` are known only in the passes of a Chain",
    "steps": "`steps` are known only in later steps of a Chain, and in its oracle",
}


class TemplateError(Exception):
    def __init__(
        self,
        message: str,
        hint: str = "",
        grant: MissingGrant | None = None,
        *,
        depends_on_values: bool = False,
    ) -> None:
        super().__init__(message)
        self.hint = hint
        self.grant = grant
        # It might have worked with other values, unlike a wrong name or bad syntax.
        self.depends_on_values = depends_on_values


def is_template(text: str) -> bool:
    return "{{" in text or "{%" in text


@lru_cache(maxsize=4096)
def lookups_in(template: str) -> frozenset[Lookup]:
    """What it reads. Raises `OverLimit`."""
    pieces = _split_at_lookups(template)
    if pieces is None:
        return frozenset(call_bounded("lookups", template))
    return frozenset(tuple(lookup.split(".")) for lookup in pieces[1::2])


def names_in(template: str) -> frozenset[str]:
    return frozenset(lookup[0] for lookup in lookups_in(template))


def values_read(lookups: Iterable[Lookup], names: Names) -> Names:
    """Of each mapping in `names`, only the entries that the lookups read. A computed key could be any."""
    heads = {lookup[:2] for lookup in lookups}
    return {
        owner: {key: each for key, each in value.items() if (owner,) in heads or (owner, key) in heads}
        if isinstance(value, Mapping)
        else value
        for owner, value in names.items()
    }


def as_text(value: Any) -> str:
    """Text as typed: the parser makes a number or boolean only of what JSON writes the same way."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def render(template: str, names: Names) -> str:
    """Raises `TemplateError`, or `OverLimit` for one that takes too much time or memory."""
    pieces = _filled_in(template, names)
    if pieces is None:
        return _render_with_jinja(template, names)
    if sum(map(len, pieces)) > limits.VALUE_BYTES:
        raise OverLimit(f"the limit of {limits.VALUE_BYTES >> 20} MiB of output")
    return "".join(pieces)


def _split_at_lookups(template: str) -> list[str] | None:
    """Text and dotted names in turn, or None if there is more to it than that."""
    pieces = _LOOKUP.split(template)
    return None if any(_TAG_START.search(text) or text.endswith("{") for text in pieces[::2]) else pieces


def _filled_in(template: str, names: Names) -> list[str] | None:
    if (pieces := _split_at_lookups(template)) is None:
        return None
    for position in range(1, len(pieces), 2):
        value: Any = names
        for key in pieces[position].split("."):
            if not isinstance(value, Mapping) or key not in value:
                return None
            value = value[key]
        pieces[position] = as_text(value)
    return pieces


def _render_with_jinja(template: str, names: Names) -> str:
    needed = {name: value for name, value in names.items() if name in names_in(template)}
    match call_bounded("render", template, needed):
        case ["text", str(text)]:
            return text
        case ["undefined", list(owner), str(name)]:
            raise _undefined(owner, name, names)
        case ["syntax", str(message)]:
            hint = "for text that is no template, write {literal: ...} or {% raw %}...{% endraw %}"
            raise TemplateError(f"not a valid template: {message}", hint)
        case [kind, message]:
            raise TemplateError(f"the template failed: {message}", depends_on_values=kind == "failed")
    raise AssertionError("the worker gave an unknown answer")


def _undefined(owner: list[str], name: str, names: Names) -> TemplateError:
    known: Any = names
    for key in owner:
        known = known[key]
    dotted, grant = ".".join([*owner, name]), None
    match owner:
        case [] if name in _WHERE_KNOWN:
            hint = _WHERE_KNOWN[name]
        case [] if name in names["vars"]:
            hint = f"did you mean `vars.{name}`?"
        case ["env"]:
            grant = MissingGrant("--env", name)
            hint = f"the operator must pass {grant}"
        case _ if hyphened := [key for key in known if key.startswith(f"{name}-")]:
            hint = f"write it as `{'.'.join(owner)}['{hyphened[0]}']`"
        case ["vars"]:
            hint = suggest(name, known, f"add it to `vars`, or pass --var {name}=...")
        case _:
            hint = suggest(name, known) or f"`{'.'.join(owner)}` is empty here"
    return TemplateError(f"`{dotted}` is not defined", hint, grant)
