"""Read which images a Dockerfile starts from, and rewrite it for one run."""

import json
import re
from collections.abc import Mapping

_BASE_IMAGE = re.compile(r"(?im)(^\s*FROM\s+(?:--\S+\s+)*|--from=|,from=)([^\s,]+)")
_STAGE = re.compile(r"(?im)^\s*FROM\s.*\sAS\s+(\S+)")
_ARGUMENTS = re.compile(r"(?im)^\s*ARG\s+(.*)")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::?-([^}]*))?\})")
# With the lines that continue it, and the comments and blank lines among those.
_INSTRUCTION = re.compile(r"(?m)^[ \t]*([^#\s]\S*)(?:.*\\[ \t]*\n(?:[ \t]*(?:#.*)?\n)*)*.*")
_HARD_TO_SPLIT = re.compile(r"""(?im)<<-?["']?\w|^#\s*escape\s*=|^\s*\w+\\""")


def base_images(dockerfile: str, arguments: Mapping[str, str]) -> dict[str, str]:
    """Each image that it takes from: as it is written, and with its variables filled in."""
    stages = {stage.lower() for stage in _STAGE.findall(dockerfile)}
    values = _leading_arguments(dockerfile, arguments)
    images = {text: _expanded(text, values) for _, text in _BASE_IMAGE.findall(dockerfile)}
    return {text: image for text, image in images.items() if image.lower() not in stages}


def with_bases(dockerfile: str, replacements: Mapping[str, str]) -> str:
    return _BASE_IMAGE.sub(lambda found: found[1] + replacements.get(found[2], found[2]), dockerfile)


def with_labels(dockerfile: str, labels: Mapping[str, str]) -> str:
    """Label each stage at its start, since the classic builder leaves an image behind for each step.

    A Dockerfile with a here-document stays as it is. Only BuildKit reads those, and it leaves no such images.
    """
    if _HARD_TO_SPLIT.search(dockerfile):
        return dockerfile
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in labels.items())
    line = "\nLABEL " + " ".join(pairs).replace("$", r"\$")
    return _INSTRUCTION.sub(lambda found: found[0] + line * (found[1].upper() == "FROM"), dockerfile)


def _leading_arguments(dockerfile: str, given: Mapping[str, str]) -> dict[str, str]:
    """Those before the first FROM, which every FROM may use."""
    values: dict[str, str] = {}
    for line in _ARGUMENTS.findall(re.split(r"(?im)^\s*FROM\s", dockerfile)[0]):
        for name, _, default in (word.partition("=") for word in line.split()):
            values[name] = given.get(name, _expanded(default, values))
    return values


def _expanded(text: str, values: Mapping[str, str]) -> str:
    return _VARIABLE.sub(lambda found: values.get(found[1] or found[2]) or found[3] or "", text.strip("\"'"))
