"""Harnesses and `run` scripts. Code is never rendered, and the payload is never pasted into it."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.languages.base import Language, Script, Span
from nyx_orch.orchestrator.languages.slots import PATH_VARIABLE, Slots, fill_slots, without_comments
from nyx_orch.orchestrator.private_files import is_private
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.values import mentions_our_names, read_text
from nyx_orch.orchestrator.spec.model import Runtime
from nyx_orch.orchestrator.spec.problems import shortened
from nyx_orch.orchestrator.spec.templates.bounded import OverLimit, call_bounded

_REQUIREMENT = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*==[0-9][A-Za-z0-9.!+]*")
# A file has no `literal` form, and its own templates may well say `{{ payload }}`.
_ONLY_OURS = re.compile(r"\{\{-? *(?:canary|callback_url)\b[^{}]{0,100}\}\}")
_ARCHIVE = re.compile(r"\.(whl|zip|tar|tgz|tbz|txz|tlz|gz|bz2|xz|lz|lzma)$", re.IGNORECASE)


def read_script(harness: Field, lang: Language) -> Script:
    if "preload" in harness and lang.name != "python":
        raise harness["preload"].error(f"`preload` is for Python, and this is {lang.name}", "use `setup`")
    preload, setup, teardown = (
        harness.get(key, lambda f: _without_slot(f, lang), None) for key in ("preload", "setup", "teardown")
    )
    code = harness[harness.one_of("invoke", "file") or ""]
    file = code.host_file() if "file" in harness else None
    invoke = _slots(code, lang, _file_text(code, lang) if file else read_code(code, lang))
    script = Script(
        preload=preload.code if preload else "",
        setup=setup.code if setup else "",
        invoke=invoke.code,
        teardown=teardown.code if teardown else "",
        file=file,
        has_slot=invoke.filled > 0,
        reads_path=invoke.reads_path or any(part and part.reads_path for part in (preload, setup)),
        classpath=harness.get("classpath", lambda paths: _read_classpath(paths, lang), ()),
    )
    # A baseline may have other jars.
    code.pin(replace(script, classpath=()))
    return script


def read_bare_script(code: Field, lang: Language) -> Script:
    """One with no `setup` or `teardown`."""
    slots = _slots(code, lang, read_code(code, lang))
    code.pin(script := Script(invoke=slots.code, has_slot=slots.filled > 0, reads_path=slots.reads_path))
    return script


def read_requirements(field: Field) -> tuple[str, ...]:
    if isinstance(field.value, list):
        return tuple(sorted(set(field.each(lambda one: _requirement(one, one.fixed_text())))))
    # One variable that holds them all, so that a baseline can have other packages.
    try:
        listed = msgspec.json.decode(field.fixed_text(), type=list[str])
    except msgspec.DecodeError:
        hint = 'write [name==version], or "{{ vars.name }}" for a variable that is such a list'
        raise field.error("this is not a list of packages", hint) from None
    return tuple(sorted({_requirement(field, text) for text in listed}))


def read_code(field: Field, lang: Language) -> str:
    """A template in it would stay as it is, and the canary, say, would never be planted."""
    if isinstance(field.value, dict):
        return field["literal"].as_typed()
    code = "\n".join(field.each(Field.as_typed))
    if mentions_our_names(code) and mentions_our_names(without_comments(code, _spans(field, lang, code))):
        raise field.error(
            "code is never rendered, so this `{{ ... }}` would stay as it is",
            "pass the value through `env`, or read $NYX_CANARY; if the text is meant, write {literal: CODE}",
        )
    return code


def _requirement(field: Field, text: str) -> str:
    # pip takes anything that ends like an archive for a file, and would build it on the host.
    if not _REQUIREMENT.fullmatch(text) or _ARCHIVE.search(text):
        raise field.error(
            f"`{shortened(text)}` is not a pinned package", "write `name==version`, as in jinja2==3.1.6"
        )
    return text


def read_runtime(field: Field) -> Runtime:
    if "/" not in (name := field.fixed_text()):
        return Runtime(name)
    from nyx_orch.backends.host import runtimes

    # Its last link is not resolved: a venv's interpreter finds its packages by the name it was run under.
    located = field.located("program")
    path = Path(os.path.realpath(located.parent), located.name)
    if is_private(path) or not runtimes.is_operator_granted(path):
        field.permitted(path)
    runtime = runtimes.inspect(path)
    for needed in (Path(os.path.realpath(each)) for each in (path, *runtime.roots)):
        if is_private(needed) or not runtimes.is_operator_granted(needed):
            field.permitted(needed)
    return Runtime(str(runtime.executable), runtime.roots)


def _read_classpath(field: Field, lang: Language) -> tuple[str, ...]:
    if lang.name != "java":
        raise field.error(f"`classpath` is for Java, and this is {lang.name}", "remove it")
    return tuple(path for text in field.each(Field.fixed_text) for path in text.split(":"))


def _file_text(field: Field, lang: Language) -> str:
    code = read_text(field)
    if _ONLY_OURS.search(code) and (
        found := _ONLY_OURS.search(without_comments(code, _spans(field, lang, code)))
    ):
        raise field.error(
            f"code is never rendered, so the `{shortened(found[0])}` in this file would stay as it is",
            "pass the value through `env`; if the text is meant, join it from two strings",
        )
    return code


def _spans(field: Field, lang: Language, code: str) -> Iterable[Span]:
    # Odd code can take the lexers quadratic time, so only short code is read in this process.
    if len(code) < 4096:
        return lang.spans(code)
    try:
        return list(call_bounded("spans", type(lang).__module__, type(lang).__name__, code))
    except OverLimit as limit:
        raise field.over_limit(
            f"reading this code passes {limit}", "move most of it into the workspace"
        ) from None


def _slots(field: Field, lang: Language, code: str) -> Slots:
    if "@PAYLOAD" not in code and PATH_VARIABLE not in code:
        return Slots(code, 0, None, False)
    slots = fill_slots(code, _spans(field, lang, code), lang.reference)
    if slots.in_string:
        message = (
            f"@PAYLOAD stands inside a string (line {slots.in_string} of the code), so it would never arrive"
        )
        raise field.error(message, f"it is an expression: write {lang.joined}")
    return slots


def _without_slot(field: Field, lang: Language) -> Slots:
    slots = _slots(field, lang, read_code(field, lang))
    if slots.filled:
        raise field.error("@PAYLOAD can only be used in `invoke`", "move that line there")
    return slots
