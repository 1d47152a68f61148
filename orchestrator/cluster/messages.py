"""What a client asks of a worker, and what it is answered."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nyx_orch.backends.contract import Needs, Strength
from nyx_orch.orchestrator.execute.passes.trial import Trial
from nyx_orch.orchestrator.permissions import Mention, Permissions
from nyx_orch.orchestrator.results import BackendUsed, Run
from nyx_orch.orchestrator.spec.parse.document import Document
from nyx_orch.orchestrator.spec.read.cases import Overrides


# Dask logs the arguments of a call that fails, and these hold the operator's secrets. Hence no `repr`.
@dataclass(frozen=True, kw_only=True, repr=False)
class Terms:
    """The operator's word for the whole run. It is the first request."""

    permissions: Permissions
    overrides: Overrides
    needs: Needs
    minimum: Strength
    pinned: str | None


@dataclass(frozen=True, repr=False)
class Chunk:
    """The next part of a tree's archive. An empty one ends it."""

    tree: str
    digest: str
    data: bytes


@dataclass(frozen=True, kw_only=True, repr=False)
class Bundle:
    """One trial of a case. A relative path starts with a tree's name; an absolute one is the worker's."""

    document: Document
    matrix: Mapping[str, Any]
    # Of an access table.
    rule_id: str | None = None
    places: Mapping[Mention, Path]
    # The client's name for each folder that holds a spec.
    folders: Mapping[Path, Path]
    # All that was sent for this case.
    sent: tuple[Path, ...]
    trial: Trial
    # The client's number for each of the case's `group_keys`.
    groups: tuple[int, ...] = ()
    # For a build: what git ignores in the workspace.
    ignored: tuple[str, ...] = ()
    # Those of the trial's target, as the client read it. A pattern must find the same on the worker.
    matched_files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Renewal:
    """The client is still there."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Reply:
    runs: tuple[Run, ...] = ()
    backend: BackendUsed | None = None
    # Why this worker cannot do what was asked. Another may.
    refusal: str | None = None
    warnings: tuple[str, ...] = ()
    secrets: tuple[str, ...] = ()


@dataclass(frozen=True)
class GroupEnd:
    """The last case of this group is done, so what it shared can close."""

    number: int


Request = Terms | Chunk | Bundle | Renewal | GroupEnd
