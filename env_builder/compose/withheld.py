"""What to say of the files that a spec may not see, though it may read their folder."""

import os
import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

from nyx_orch.env_builder.contract import StackRequest

_MOST_NAMED = 3


def is_withheld(request: StackRequest, path: Path) -> bool:
    """Whether the path is, or lies in, a `.git` or a withheld `.env*`. A link at its end is not followed."""
    place = Path(os.path.realpath(path.parent), path.name)
    # Asking about a folder walks all of it.
    suspects = (each for each in (place, *place.parents) if each.name.lower().startswith((".env", ".git")))
    return any(each in request.withheld(each.parent) for each in suspects)


def env_files_beneath(request: StackRequest, places: Iterable[str]) -> list[Path]:
    """The withheld env files in those of the places that are folders."""
    folders = [Path(os.path.realpath(place)) for place in places if os.path.isabs(place)]
    found = {path for folder in folders if folder.is_dir() for path in request.withheld(folder)}
    return sorted(path for path in found if path.name.lower().startswith(".env"))


def withheld_hint(paths: Sequence[Path]) -> str:
    named = paths[:_MOST_NAMED]
    flags = " ".join(f"--allow-path {shlex.quote(str(path))}" for path in named)
    more = f" and {len(paths) - len(named)} more" if len(paths) > len(named) else ""
    return (
        f"nyx-orch left out {', '.join(path.name for path in named)}{more}, since `.git` and env files "
        f"that git ignores may hold secrets; if that is needed, pass {flags}"
    )
