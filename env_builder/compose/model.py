"""Compose documents as plain data. Their text is literal: `$` is doubled only on the way out."""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nyx_orch.env_builder.compose.withheld import is_withheld
from nyx_orch.env_builder.contract import Repo, StackRequest

Json = dict[str, Any]


@dataclass(frozen=True)
class Project:
    """One repo's compose files, as Compose has resolved them."""

    repo: Repo
    document: Json
    # The values of the variables that its secrets and configs name.
    variables: Mapping[str, str] = field(default_factory=dict)
    # The variables that it uses and nothing sets.
    unset: tuple[str, ...] = ()

    def section(self, name: str) -> dict[str, Json]:
        return {key: entry or {} for key, entry in sorted((self.document.get(name) or {}).items())}

    def engine_name(self, section: str, key: str) -> str | None:
        """The engine's name for a volume or network, if the compose file chose one."""
        entry = (self.document.get(section) or {}).get(key) or {}
        name: str | None = entry.get("name")
        if entry.get("external"):
            return name or key
        return None if name == f"{self.document.get('name')}_{key}" else name


def merged_name(repo: str, name: str) -> str:
    return f"{repo}-{name}"


def full_tag(image: str) -> str:
    """`app`, `app:latest` and `docker.io/library/app` are one image."""
    image = image.removeprefix("docker.io/").removeprefix("library/")
    return image if ":" in image.rpartition("/")[2] else f"{image}:latest"


def may_read(request: StackRequest, path: Path) -> bool:
    """Whether the path, with its links followed, is granted. A link that is itself withheld is not."""
    try:
        real = path.resolve()
    except (OSError, RuntimeError, ValueError):
        return False
    return not (os.path.islink(path) and is_withheld(request, path)) and request.may_read(real)


def map_text(value: Any, change: Callable[[str], str], *, keys: bool = False) -> Any:
    """A copy of the value, with each text in it changed."""
    match value:
        case str():
            return change(value)
        case list():
            return [map_text(item, change, keys=keys) for item in value]
        case Mapping():
            return {change(k) if keys else k: map_text(v, change, keys=keys) for k, v in value.items()}
    return value


def texts(value: Any, place: str = "") -> Iterator[tuple[str, str]]:
    """Each text in the value, after its dotted place."""
    match value:
        case str():
            yield place, value
        case list():
            for index, item in enumerate(value):
                yield from texts(item, f"{place}[{index}]")
        case dict():
            for key, item in value.items():
                yield from texts(item, f"{place}.{key}" if place else key)


def escaped(document: Json) -> Json:
    """For Compose to read: it expands variables in values, but not in keys."""
    result: Json = map_text(document, lambda text: text.replace("$", "$$"))
    return result


def unescaped(document: Json) -> Json:
    """From what `compose config` printed: it doubles every `$`, in keys too."""
    result: Json = map_text(document, lambda text: text.replace("$$", "$"), keys=True)
    return result


def clipped(line: str, limit: int = 500) -> str:
    """By the dots, redaction knows the stump of a secret."""
    return line if len(line) <= limit else f"{line[:limit]}..."


def build_contexts(build: Json) -> list[str]:
    return [build.get("context", "."), *(build.get("additional_contexts") or {}).values()]


def as_yaml(document: Json) -> str:
    """For Compose to read."""
    import yaml

    class Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
        def ignore_aliases(self, data: object) -> bool:
            return True

    def represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
        # Compose takes more for a number than PyYAML does: 1e3, 0o17.
        style = '"' if text[:1] in "+-.0123456789" else None
        return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)

    Dumper.add_representer(str, represent_text)
    return yaml.dump(escaped(document), Dumper=Dumper, sort_keys=False, allow_unicode=True, width=1 << 20)
