"""The document of `plan` as lines of text."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nyx_orch.orchestrator.report.printable import one_line

Json = dict[str, Any]


def plan_lines(document: Json) -> Iterator[str]:
    for entry in document["specs"]:
        yield one_line(f"{entry['label']}  ({entry['kind']}, {entry['path']})")
        yield from (f"  {name:<10}{one_line(text)}" for name, text in _facts(entry) if text)
        yield ""
    for path in document["unread"]:
        yield from (one_line(f"{path} cannot be read to its end without a permission, and may need more"), "")
    yield "Permissions:" if document["permissions"] else "No permission is needed."
    for each in document["permissions"]:
        yield f"  {'granted' if each['granted'] else 'missing'}  {_as_typed(each)}"
        yield from (f"           {one_line(by['path'])}: {one_line(by['why'])}" for by in each["needed_by"])
    if missing := [each for each in document["permissions"] if not each["granted"]]:
        yield from ("", f"If you trust these specs with that, add: {' '.join(map(_as_typed, missing))}")


def _facts(entry: Json) -> Iterator[tuple[str, str]]:
    backend, baseline = entry["backend"], entry["baseline"]
    yield "expects", entry["expected"]
    yield (
        "backend",
        f"{backend['name']}: {backend['isolation']}" if backend else "not known without a permission",
    )
    yield "workspace", entry["workspace"]
    yield "tools", ", ".join(entry["tools"])
    match entry["build"]:
        case ["sh", "-ec", script]:
            yield from (("build", line) for line in script.splitlines())
        case argv:
            yield "build", shlex.join(argv or ())
    yield "repos", ", ".join(entry["repos"])
    yield "services", _listed({name: entry["service_keys"].get(name, ()) for name in entry["services"]})
    yield "share", "with the specs that have the same environment" * entry["share"]
    yield "reset", ", ".join(entry["reset"])
    yield "steps", _listed({name: ["browser"] * (name in entry["browser"]) for name in entry["steps"]})
    yield "preload", "once, where the backend can fork" * entry["preload"]
    if tests := entry["tests"]:
        yield "tests", shlex.join(tests["command"])
        yield "tests", _first_few(tests["ids"])
    yield "files", _first_few(entry["files"])
    yield "access", _listed({role: ["allowed" if may else "denied"] for role, may in entry["access"].items()})
    passes = [f"{entry[role]} {role if entry[role] != 1 else role[:-1]}" for role in ("controls", "triggers")]
    passes += [f"{count} witness{'es' * (count > 1)}"] if (count := entry["witnesses"]) else []
    yield "passes", ", ".join(passes) + (f", {entry['replay'] + 1} times over" if entry["replay"] else "")
    if baseline:
        yield "baseline", ", ".join(f"vars.{name}" for name in baseline["vars"])
        for each in baseline["undo"]:
            kind = next(kind for kind in ("commit", "patch", "file") if kind in each)
            yield "baseline", f"undo by the {'edit of' if kind == 'file' else kind} {each[kind]}"
        for each in baseline["revisions"]:
            where = "" if each["repo"] == "." else f"{each['repo']} at "
            yield (
                "baseline",
                f"cannot run: {each['problem']}" if each["problem"] else where + each["commit"][:12],
            )


def _listed(notes: Mapping[str, Sequence[str]]) -> str:
    return ", ".join(f"{name} ({', '.join(each)})" if each else name for name, each in notes.items())


def _first_few(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")


def _as_typed(permission: Json) -> str:
    return one_line(shlex.join(filter(None, (permission["flag"], permission["value"]))), 5000)
