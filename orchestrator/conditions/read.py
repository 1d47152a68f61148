"""Read a condition, and refuse one that could never hold where it stands."""

import signal
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from nyx_orch.orchestrator.conditions import model as c
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.json_values import has_untyped_text, read_expected
from nyx_orch.orchestrator.spec.problems import SpecError, shortened, suggest
from nyx_orch.orchestrator.spec.templates.bounded import OverLimit, call_bounded
from nyx_orch.orchestrator.spec.units import show_duration

_OF_PROCESSES = {"python", "node", "sh", "bash", "argv"}
_ONLY_FOR = {
    "stderr_contains": _OF_PROCESSES,
    "exit_code": _OF_PROCESSES,
    "signal": _OF_PROCESSES,
    "raised": {"python", "node"},
    "http_status": {"http"},
    "http_header": {"http"},
}
_LACKS = {
    "http": ("an `http` step", "use `http_status`, `json` or `output_contains`"),
    "python": ("a script", "use `raised`, `exit_code` or `output_contains`"),
    "node": ("a script", "use `raised`, `exit_code` or `output_contains`"),
}
# With the number of their arguments.
_JSON_FUNCTIONS = dict.fromkeys(
    ("length", "keys", "values", "type", "sort", "min", "max", "sum", "to_number"), 1
)
_JSON_FUNCTIONS |= dict.fromkeys(("contains", "starts_with", "ends_with"), 2)


@dataclass(frozen=True)
class Site:
    """The step that a condition looks at."""

    # A language, "argv" or "http". None if the step could not be read.
    action: str | None
    timeout: float
    read_service: Callable[[Field], str]
    # Noted for a later check: a callback cannot come if nobody is told where to.
    callbacks: list[Field]


def read_condition(field: Field, site: Site) -> c.Condition:
    keys = [key for key in field.value if key in _READERS]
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
    return parts[0] if len(parts) == 1 else c.AllOf(parts)


def check_applies(field: Field, key: str, action: str | None) -> None:
    if action is not None and action not in _ONLY_FOR.get(key, {action}):
        what, hint = _LACKS.get(
            action, ("a shell or command", "use `exit_code`, `stderr_contains` or `output_contains`")
        )
        raise field.error(f"`{field.path[-1]}` could never hold for {what}", hint)


def read_regex(field: Field) -> str:
    pattern = field.marker()
    try:
        wrong = _regex_fault(pattern)
    except OverLimit as limit:
        raise field.over_limit(
            f"compiling this regex passes {limit}", "use smaller counts in `{n}`"
        ) from None
    field.spend(len(pattern))
    if wrong:
        raise field.error(
            f"not a valid regular expression: {wrong}", r"put `\` before a literal ( ) [ ] + * ?"
        )
    return pattern


def read_json_path(field: Field) -> str:
    import jmespath

    path = field.marker()
    try:
        unsupported = _unsupported_in(jmespath.compile(path).parsed)
    except (ValueError, RecursionError):
        hint = """write it like `items[0].id`, with no `$.`; quote a key that has `-`, as in '"x-token"'"""
        raise field.error(f"`{shortened(path)}` is not a JMESPath", hint) from None
    if unsupported:
        raise field.error(
            f"a JSON path cannot use {unsupported}", f"its functions are {', '.join(_JSON_FUNCTIONS)}"
        )
    return path


def _unsupported_in(node: Any) -> str | None:
    """What builds values could build them without bound, and a wrong call would only ever find nothing."""
    if node["type"].startswith("multi_select"):
        return "`[a, b]` or `{a: b}`"
    if node["type"] == "function_expression" and _JSON_FUNCTIONS.get(node["value"]) != len(node["children"]):
        return f"`{shortened(node['value'])}` with {len(node['children'])} argument(s)"
    parts = (child for child in node["children"] if isinstance(child, dict))
    return next(filter(None, map(_unsupported_in, parts)), None)


@lru_cache(maxsize=1024)
def _regex_fault(pattern: str) -> str | None:
    fault: str | None = call_bounded("compile_regex", pattern)
    return fault


def _read_key(field: Field, key: str, site: Site) -> c.Condition:
    check_applies(field, key, site.action)
    before = len(field.scope.missed)
    condition = _READERS[key](field, site)
    is_unknown = len(field.scope.missed) > before and not isinstance(condition, (c.AnyOf, c.Not))
    return c.Unknown(condition) if is_unknown else condition


def _sink_probe(field: Field, site: Site) -> c.Condition:
    # The file is taken out of the view before anything runs, so its path must be known by then.
    def read_path(path: Field) -> str:
        return path.without("steps").view_path()

    if not isinstance(field.value, dict):
        probe = c.SinkProbe(read_path(field))
    else:
        contains = field["contains"].marker() if "contains" in field else None
        service = site.read_service(field["service"]) if "service" in field else None
        path = field["path"].without("payload") if service else field["path"]
        probe = c.SinkProbe(read_path(path), contains, service)
    if site.action == "http" and not probe.service:
        raise field.error(
            "an `http` step has no view in which to make a file", "write {path: ..., service: ...}"
        )
    return probe


def _exception_name(field: Field) -> str:
    name = field.fixed_text()
    if not all(part.isidentifier() for part in name.split(".")):
        raise field.error(
            f"`{shortened(name)}` is not the name of an exception", "write one like `ValueError`"
        )
    return name


def _signal_number(field: Field) -> int:
    name = field.fixed_text().upper()
    if name.isdigit():
        return field.integer(1, 64)
    known = signal.Signals.__members__
    if (full := f"SIG{name.removeprefix('SIG')}") not in known:
        raise field.error(f"there is no signal `{shortened(name)}`", suggest(full, known))
    return int(known[full])


def _slower_than(field: Field, site: Site) -> c.Condition:
    if (seconds := field.duration()) >= site.timeout:
        message = f"this could never hold, since the timeout of {show_duration(site.timeout)} comes first"
        raise field.error(message, "lower it, or raise the `timeout`")
    return c.SlowerThan(seconds)


def _http_header(field: Field, site: Site) -> c.Condition:
    return c.HttpHeader(field["name"].marker(), field["contains"].marker() if "contains" in field else None)


def _json_equals(field: Field, site: Site) -> c.Condition:
    expected = field["equals"]
    return c.JsonEquals(read_json_path(field["path"]), read_expected(expected), has_untyped_text(expected))


def _callback(field: Field, site: Site) -> c.Condition:
    if field.scope.is_trial:
        site.callbacks.append(field)
    return c.Callback() if field.value else c.Not(c.Callback())


_READERS: dict[str, Callable[[Field, Site], c.Condition]] = {
    "output_contains": lambda field, _: c.OutputContains(field.marker()),
    "output_matches": lambda field, _: c.OutputMatches(read_regex(field)),
    "stderr_contains": lambda field, _: c.StderrContains(field.marker()),
    "sink_probe": _sink_probe,
    "raised": lambda field, _: c.RaisedOneOf(field.each(_exception_name)),
    "exit_code": lambda field, _: c.ExitCode(field.each(lambda code: code.integer(0, 255))),
    "signal": lambda field, _: c.Signal(field.each(_signal_number)),
    "slower_than": _slower_than,
    "http_status": lambda field, _: c.HttpStatus(field.each(lambda code: code.integer(100, 599))),
    "http_header": _http_header,
    "json": _json_equals,
    "log_contains": lambda field, site: c.LogContains(
        site.read_service(field["service"]), field["text"].marker()
    ),
    "callback": _callback,
    "any": lambda field, site: c.AnyOf(field.each(lambda part: read_condition(part, site))),
    "not": lambda field, site: c.Not(read_condition(field, site)),
}
