"""Payloads, controls, fixtures and variables."""

import base64
from pathlib import Path, PurePosixPath

from nyx_orch.backends.errors import MissingGrant
from nyx_orch.backends.values import lazy_pattern
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.model import Symlink, Value, to_bytes
from nyx_orch.orchestrator.spec.parse.source import encoding_of
from nyx_orch.orchestrator.spec.units import show_size

# Narrow on purpose: `{{7*7}}`, `{{ config.items() }}` and `{{ request.env }}` are fine payloads.
_OUR_NAMES = lazy_pattern(
    r"\{\{[-+]?[\s(]{0,20}(?:[^{}]{0,200}?[~+,(] ?)?"
    r"(?:(?:canary|unique|callback_url|payload)\b|(?:vars|matrix|steps|services|env) ?[.\[])"
)


def mentions_our_names(text: str) -> bool:
    return "{{" in text and _OUR_NAMES.search(text) is not None


def read_value(field: Field) -> Value:
    if not isinstance(field.value, dict):
        if mentions_our_names(text := field.as_typed()):
            hint = "write {template: ...} to have it rendered, or {literal: ...} to keep it as it is"
            raise field.error("this holds a template name, but plain values are never rendered", hint)
        field.spend(len(text))
        return Value(to_bytes(text))
    match field.one_of("literal", "template", "repeat", "base64", "hex", "file"):
        case "literal":
            field.spend(len(text := field["literal"].as_typed()))
            return Value(to_bytes(text))
        case "template":
            return Value(to_bytes(field["template"].text()))
        case "repeat":
            return Value(_repeated(field))
        case "base64":
            return Value(_decoded(field["base64"], "base64"), is_text=False)
        case "hex":
            return Value(_decoded(field["hex"], "hex"), is_text=False)
        case _:
            return Value(read_file(field["file"]), is_text=False)


def read_content(field: Field) -> bytes:
    """The body of a request, where plain text is rendered like every other part of the request."""
    return read_value(field).data if isinstance(field.value, dict) else to_bytes(field.text())


def read_fixtures(field: Field) -> dict[str, bytes | Symlink]:
    fixtures = {}
    for (key, value), rendered in zip(
        field.mapped(_read_fixture).items(), field.rendered_keys(), strict=True
    ):
        fixtures[field[key].inside_view(rendered)] = value
    for path in fixtures:
        if folder := next((str(p) for p in PurePosixPath(path).parents if str(p) in fixtures), None):
            kind = "link" if isinstance(fixtures[folder], Symlink) else "file"
            raise field.error(f"`{folder}` is a {kind} too, so it cannot hold `{path}`", "rename one")
    return fixtures


def _read_fixture(field: Field) -> bytes | Symlink:
    if not (isinstance(field.value, dict) and "link" in field):
        return read_value(field).data
    if "\0" in (target := field["link"].marker()):
        raise field["link"].error("a path cannot hold a NUL", "remove it")
    return Symlink(target)


def read_variables(field: Field) -> dict[str, str]:
    return field.mapped(read_word)


def read_word(field: Field) -> str:
    """Text for an argument or a variable."""
    if "\0" in (text := field.text()):
        hint = "for a payload, read the file named by $NYX_PAYLOAD_PATH"
        raise field.error("this holds a NUL, which no argument or variable can", hint)
    return text


def read_file(field: Field) -> bytes:
    return read_bytes(field, field.host_file())


def read_bytes(field: Field, path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limits.VALUE_BYTES + 1)
    except OSError as error:
        raise field.error(f"{path} cannot be read: {error.strerror}", "check its permissions") from None
    _within_limit(field, len(data))
    return data


def read_text(field: Field) -> str:
    """A file of code, however it was saved."""
    data = read_file(field)
    try:
        return data.decode(encoding_of(data), "surrogateescape").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise field.error(f"this file is not text: {error}", "save it as UTF-8") from None


def _repeated(field: Field) -> bytes:
    unit = read_value(field["repeat"]).data
    times = field["times"].integer(0, 10**12)
    _within_limit(field, len(unit) * times)
    return unit * times


def _decoded(field: Field, form: str) -> bytes:
    digits = "".join(field.text().split())
    field.spend(len(digits))
    try:
        return bytes.fromhex(digits) if form == "hex" else base64.b64decode(digits, validate=True)
    except ValueError as error:
        raise field.error(f"this is not valid {form}: {error}", "check its characters and length") from None


def _within_limit(field: Field, size: int) -> None:
    if size > limits.VALUE_BYTES:
        message = f"this value is larger than the limit of {limits.VALUE_BYTES >> 20} MiB"
        raise field.over_limit(message, "have the harness build it from a small payload")
    field.spend(size)


def read_memory(field: Field) -> int:
    size, most = field.size(2**50), field.reading.permissions.max_memory
    if size > most:
        grant = MissingGrant("--max-memory", field.fixed_text())
        message = f"this is more than the {show_size(most)} that the operator allows"
        field.refuse(message, f"lower it, or pass {grant}", grant)
    return size
