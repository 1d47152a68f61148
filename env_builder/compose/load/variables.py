"""The values that a repo's `${VARIABLES}` may take. None comes from the operator's shell unasked."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from nyx_orch.env_builder.compose.credentials import masked
from nyx_orch.env_builder.compose.model import may_read
from nyx_orch.env_builder.compose.policy import outside
from nyx_orch.env_builder.contract import ComposeProblem, EnvironmentRefused, StackRequest

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_REFERENCE = re.compile(r"[$\\]\$|\$(\w+)|\$\{(\w+)(?:(:?-)([^{}]*))?\}")
_SINGLE_QUOTED = re.compile(r"[^=]*=[ \t]*'")
_MAX_BYTES = 4 * 1024 * 1024
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "$": r"\$", "\n": r"\n", "\r": r"\r"})


def read_env_file(request: StackRequest) -> dict[str, str]:
    """The values of the spec's own env file."""
    file = request.env_file
    if file is None:
        return {}
    if not may_read(request, file):
        raise EnvironmentRefused([ComposeProblem(None, *outside(request, "the env file is", file))])
    if not file.is_file():
        raise EnvironmentRefused([ComposeProblem(None, f"the env file {file} is not there", "create it")])
    try:
        values, bad_lines = _parse(file.read_text(encoding="utf-8-sig"), request.passed_env)
        faults = [(f"{file}:{line} is not a variable", "write it as NAME=value") for line in bad_lines]
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        faults = [(f"cannot read the env file {file}: {cause}", "save it as readable UTF-8 text")]
    if faults:
        raise EnvironmentRefused([ComposeProblem(None, *fault) for fault in faults])
    return values


def mask_secrets(request: StackRequest, files: Iterable[Path], given: Mapping[str, str]) -> list[str]:
    """Have the secrets of these env files of a repo masked, and return them."""
    secrets: list[str] = []
    for file in dict.fromkeys(files):
        with suppress(OSError):
            if os.path.isfile(file) and os.path.getsize(file) <= _MAX_BYTES and may_read(request, file):
                values, bad_lines = _parse(file.read_text("utf-8-sig", "replace"), given)
                # Compose also reads `NAME: value`, and takes `$$` for `$`.
                secrets += request.mask(values | {"": "\n".join(bad_lines.values())}, False)
                secrets += request.mask(
                    {k: v.replace("$$", "$") for k, v in values.items() if "$$" in v}, False
                )
    return secrets


def env_files_at(place: Path) -> list[Path]:
    """The place itself or the files in it, where their names are those of env files."""
    with suppress(OSError):
        paths = sorted(place.iterdir()) if place.is_dir() else [place]
        return [path for path in paths if path.name.startswith(".env") or path.suffix == ".env"]
    return []


def _parse(text: str, given: Mapping[str, str]) -> tuple[dict[str, str], dict[int, str]]:
    """The values, and by their numbers the lines that hold none."""
    from dotenv.parser import parse_stream

    values: dict[str, str] = {}
    bad_lines = {}
    for binding in parse_stream(io.StringIO(text)):
        said = binding.original.string
        if binding.error or (binding.key and not _is_usable(binding.key, binding.value)):
            # The parser counts from the blank lines before an entry.
            bad_lines[binding.original.line + said[: len(said) - len(said.lstrip())].count("\n")] = said
        elif binding.key and (value := binding.value) is not None:
            values[binding.key] = (
                value if _SINGLE_QUOTED.match(said) else _expanded(value, {**given, **values})
            )
    return values, bad_lines


def _expanded(value: str, known: Mapping[str, str]) -> str:
    """Fill in the variables that are known or have a default. Any other `$` may be part of a password."""
    room = _MAX_BYTES // 32

    def filled(found: re.Match[str]) -> str:
        nonlocal room
        text = known.get(found[1] or found[2] or "")
        if found[3] and (text is None or (found[3] == ":-" and not text)):
            text = found[4]
        # Each line could otherwise double the one before it.
        room -= len(text or "")
        return found[0] if text is None or room < 0 else text

    return _REFERENCE.sub(filled, value)


def unusable(repo: str, variables: Mapping[str, str]) -> Iterator[ComposeProblem]:
    for name, value in variables.items():
        if not _is_usable(name, value):
            yield ComposeProblem(
                repo,
                f"{masked(name)!r} cannot be a variable",
                "use letters, digits and _ in its name, and no NUL in its value",
            )


def as_env_file(variables: Mapping[str, str]) -> bytes:
    """For `--env-file`. As the client's own environment, they could steer it: think of LD_PRELOAD."""
    lines = (f'{name}="{value.translate(_ESCAPES)}"\n' for name, value in variables.items())
    return "".join(lines).encode(errors="replace")


def _is_usable(name: str, value: str | None) -> bool:
    return bool(_NAME.fullmatch(name)) and value is not None and "\0" not in value
