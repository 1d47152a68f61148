"""Draft a Chain from a file of recorded requests."""

from collections.abc import Collection
from pathlib import PurePath
from typing import BinaryIO

from nyx_orch.orchestrator.drafts.chain import draft_chain
from nyx_orch.orchestrator.drafts.recorded import BadRecording
from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.parse.source import encoding_of


def draft(file: BinaryIO, name: str, hosts: Collection[str], payload: str | None) -> tuple[str, list[str]]:
    """The spec, and notes on what was left out. Raises `Refused`."""
    try:
        data = file.read(limits.RECORDING_BYTES + 1)
        if len(data) > limits.RECORDING_BYTES:
            raise BadRecording(
                f"it is larger than the limit of {limits.RECORDING_BYTES >> 20} MiB; record less"
            )
        text = data.decode(encoding_of(data), "surrogateescape")
        return draft_chain(text, PurePath(name).stem, [host.lower() for host in hosts], payload)
    except (BadRecording, OSError, UnicodeError) as error:
        raise Refused(f"{name}: {error}") from None
