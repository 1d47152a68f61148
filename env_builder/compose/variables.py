"""The values that a repo's `${VARIABLES}` may take. None comes from the operator's shell unasked."""

import codecs
import io
import re
from collections.abc import Iterator, Mapping

from nyx_orch.env_builder.compose.credentials import masked
from nyx_orch.env_builder.compose.model import may_read
from nyx_orch.env_builder.compose.policy import outside
from nyx_orch.env_builder.contract import EnvironmentRefused, Objection, StackRequest

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "$": r"\$", "\n": r"\n", "\r": r"\r"})


def read_env_file(request: StackRequest) -> dict[str, str]:
    """Its values, taken literally: expanding them would let the host's variables in."""
    file = request.env_file
    if file is None:
        return {}
    if not may_read(request, file):
        raise EnvironmentRefused([Objection(None, *outside("the env file is", file))])
    if not file.is_file():
        raise EnvironmentRefused([Objection(None, f"the env file {file} is not there", "create it")])
    try:
        # Windows PowerShell's `>` writes UTF-16.
        is_wide = file.read_bytes().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = file.read_text(encoding="utf-16" if is_wide else "utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
        raise EnvironmentRefused(
            [Objection(None, f"cannot read the env file {file}: {cause}", "make it readable text")]
        ) from None

    from dotenv.parser import parse_stream

    values, objections = {}, []
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or (binding.key and not _is_usable(binding.key, binding.value)):
            # The parser counts from the blank lines before an entry.
            said = binding.original.string
            line = binding.original.line + said[: len(said) - len(said.lstrip())].count("\n")
            objections.append(Objection(None, f"{file}:{line} is not a variable", "write it as NAME=value"))
        elif binding.key and binding.value is not None:
            values[binding.key] = binding.value
    if objections:
        raise EnvironmentRefused(objections)
    return values


def unusable(repo: str, variables: Mapping[str, str]) -> Iterator[Objection]:
    for name, value in variables.items():
        if not _is_usable(name, value):
            yield Objection(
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
