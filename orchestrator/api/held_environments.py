"""`env up` for a chain with local services. A sandbox ends with its process, so one stays to hold them.

Other commands ask it for things by making a file in its private folder, which it looks at now and then.
"""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from nyx_orch.backends.host.folders import owner_is_alive, run_folders, temporary_folder
from nyx_orch.env_builder.contract import EnvironmentFailed, Service
from nyx_orch.env_builder.local import LocalService
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.resources.environment import open_pass_context, open_trial
from nyx_orch.orchestrator.execute.resources.pass_context import PassContext
from nyx_orch.orchestrator.redaction import REDACTOR
from nyx_orch.orchestrator.spec import limits

_RECORD, _REFRESH, _DOWN = "held.json", "refresh", "down"
_LOOKS_EVERY = 0.05
_PATIENCE = 120.0
_MOST_LINES = 10_000


class HeldService(Struct, frozen=True):
    state: str
    # Its own, then those of its `ports`.
    address: str
    log: list[str]


class Held(Struct, frozen=True):
    folder: str
    pid: int
    project: str
    chain: str
    spec: str | None
    services: dict[str, HeldService]

    def refreshed(self) -> "Held":
        with suppress(FileNotFoundError):
            (asked := Path(self.folder, _REFRESH)).touch()
        self._wait_until(lambda: not asked.exists())
        return _read(Path(self.folder)) or self

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            Path(self.folder, _DOWN).touch()
        self._wait_until(lambda: False)

    def _wait_until(self, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while owner_is_alive(Path(self.folder)) and not is_done():
            if time.monotonic() > deadline:
                raise EnvironmentFailed(f"process {self.pid}, which holds {self.project}, does not answer")
            time.sleep(_LOOKS_EVERY)


def find() -> list[Held]:
    """This user's."""
    return [held for folder in run_folders() if owner_is_alive(folder) and (held := _read(folder))]


def hold(job: Job, spec: Path | None) -> None:
    """Start all its services, as a pass does. Return when `remove` is called, or after a day."""
    folder, cancel = temporary_folder(), job.current.run_context.cancel
    project, chain = f"nyx-{secrets.token_hex(4)}", job.case.subject.label
    held = Held(str(folder), os.getpid(), project, chain, str(spec) if spec else None, {})
    with open_trial(job.current) as trial, open_pass_context(job.current, trial) as context:
        _write(held, context)
        ends = time.monotonic() + limits.DURATION_SECONDS
        while folder.exists() and not (folder / _DOWN).exists() and time.monotonic() < ends:
            if (folder / _REFRESH).exists():
                _write(held, context)
                (folder / _REFRESH).unlink()
            if cancel.wait(_LOOKS_EVERY):
                return


def _write(held: Held, context: PassContext) -> None:
    for name, service in context.environment.services.items():
        address = context.names["services"][name]
        further = [f"{label}=127.0.0.1:{port}" for label, port in address["ports"].items()]
        state = _state(service)
        is_reached = state == "running" and service.port is not None
        lines = [line for stream in service.log() for line in stream.last_lines(_MOST_LINES)]
        held.services[name] = HeldService(
            state,
            " ".join([f"127.0.0.1:{address['port']}", *further]) if is_reached else "-",
            REDACTOR.text("\n".join(lines)).splitlines(),
        )
    (draft := Path(held.folder, "draft.json")).write_bytes(msgspec.json.encode(held))
    draft.rename(draft.with_name(_RECORD))


def _state(service: Service) -> str:
    ending = service.death()
    return ending or ("exit 0" if isinstance(service, LocalService) and service.has_succeeded else "running")


def _read(folder: Path) -> Held | None:
    try:
        return msgspec.json.decode((folder / _RECORD).read_bytes(), type=Held)
    except FileNotFoundError:
        return None
