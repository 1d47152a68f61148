"""On the client: the connection to a Dask scheduler, through which everything goes."""

import asyncio
import logging
import pkgutil
import ssl
import sys
import uuid
import warnings
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from nyx_orch.orchestrator.errors import Refused
from nyx_orch.orchestrator.options import Cluster
from nyx_orch.orchestrator.version import VERSION

T = TypeVar("T")

_CONNECT_SECONDS = 5
_REPLY_SECONDS = 20


class Lost(Exception):
    """A worker or the scheduler did not answer."""


@dataclass(frozen=True)
class WorkerInfo:
    name: str
    threads: int
    resources: Mapping[str, float]
    # Dask gives it no work until its memory has room again.
    is_paused: bool = False


class SchedulerLink:
    async def open(self, cluster: Cluster) -> None:
        """Raises `Refused`."""
        distributed = _import_dask()
        self._client = distributed.Client(
            cluster.address,
            security=_security(distributed, cluster),
            timeout=_CONNECT_SECONDS,
            asynchronous=True,
            set_as_default=False,
            direct_to_workers=False,
        )
        try:
            await asyncio.wait_for(self._client, 2 * _CONNECT_SECONDS)
        except Exception as error:  # Whatever listens there can make Dask raise anything.
            raise Refused(_unreachable(cluster, error)) from error

    async def check_versions(self) -> None:
        """Raises `Refused` unless the scheduler and all its workers have this nyx-orch."""
        try:
            names = {address: f"worker {info.name}" for address, info in (await self.workers()).items()}
        except Lost as lost:
            raise Refused(f"the scheduler stopped answering: {lost}") from lost
        checks = {"the scheduler": None} | {name: address for address, name in names.items()}
        found = await asyncio.gather(*map(self.wrong_version, checks.values()), return_exceptions=True)
        # One that is lost just now may be replaced, and the run can do without it.
        if faults := [
            f"{who} {fault}" for who, fault in zip(checks, found, strict=True) if isinstance(fault, str)
        ]:
            hint = f"Every machine needs nyx-orch[cluster]=={VERSION}, on the same Python"
            raise Refused(f"{'; '.join(faults)}. {hint}")

    async def wrong_version(self, address: str | None) -> str | None:
        """Of the worker at this address, or of the scheduler."""
        try:
            version = await self._look_up(address, "nyx_orch.orchestrator.version:VERSION")
            python = await self._look_up(address, "sys:version")
        except Lost as lost:
            if isinstance(lost.__cause__, ImportError):
                return "does not have nyx-orch"
            raise
        if version != VERSION:
            return f"has nyx-orch {version}, and this is {VERSION}"
        # What one Python has pickled, another may be unable to load.
        theirs, ours = (".".join(each.split(".")[:2]) for each in (python, sys.version))
        return None if theirs == ours else f"runs Python {theirs}, and this is {ours}"

    async def workers(self) -> dict[str, WorkerInfo]:
        """By address, but for those that are starting or closing."""
        identity = await _answered(lambda: self._client.scheduler.identity(n_workers=-1), _REPLY_SECONDS)
        return {
            address: WorkerInfo(
                str(worker["name"]),
                worker["nthreads"],
                worker["resources"] or {},
                worker["status"] == "paused",
            )
            for address, worker in identity["workers"].items()
            if worker["status"] in ("running", "paused")
        }

    async def call(
        self, address: str, function: Callable[..., Any], *arguments: object, within: float | None = None
    ) -> Any:
        """At once, beside the worker's tasks."""
        answers = await _answered(lambda: self._client.run(function, *arguments, workers=[address]), within)
        return answers[address]

    async def task(
        self, address: str, resources: Mapping[str, int], function: Callable[..., T], *arguments: object
    ) -> T:
        """When the worker has these resources free. If the worker is lost, this may never return."""

        async def result() -> T:
            key = f"nyx-orch-{uuid.uuid4().hex}"
            future = self._client.submit(
                function, *arguments, key=key, workers=[address], resources=resources
            )
            try:
                answer: T = await future
                return answer
            finally:
                future.release()

        return await _answered(result, None)

    async def close(self) -> None:
        with suppress(Lost):
            await _answered(self._client.close, _CONNECT_SECONDS)

    async def _look_up(self, address: str | None, name: str) -> Any:
        """Through a function of the standard library, which a machine without nyx-orch has too."""
        if address:
            return await self.call(address, pkgutil.resolve_name, name, within=_REPLY_SECONDS)
        return await _answered(
            lambda: self._client.run_on_scheduler(pkgutil.resolve_name, name), _REPLY_SECONDS
        )


async def _answered(ask: Callable[[], Awaitable[T]], within: float | None) -> T:
    try:
        # Before Python 3.12, `wait_for` drops a cancellation that comes just as the answer does.
        async with asyncio.timeout(within):
            return await ask()
    except Exception as error:  # Dask has no common class for a lost peer.
        raise Lost(str(error) or "no answer came") from error


def _import_dask() -> Any:
    try:
        import distributed
    except ImportError as error:
        raise Refused("--cluster needs Dask: pip install 'nyx-orch[cluster]'") from error
    # Dask logs a traceback for each lost connection. What matters of that is in the results.
    logging.disable()
    warnings.filterwarnings("ignore", module="distributed")
    return distributed


def _security(distributed: Any, cluster: Cluster) -> Any:
    """What the flags leave out comes from Dask's own configuration."""
    given = zip(("tls_ca_file", "tls_client_cert", "tls_client_key"), cluster.tls_files, strict=True)
    security = distributed.Security(**{name: str(path) for name, path in given if path})
    try:
        context = security.get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise Refused(f"the TLS files cannot be used: {error}; each must be in PEM format") from error
    if context is None and cluster.address.startswith("tls://"):
        raise Refused("a tls:// address needs --tls-ca-file, --tls-cert and --tls-key")
    return security


def _unreachable(cluster: Cluster, error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    hint = "Check that `dask scheduler` listens there"
    if isinstance(error, ssl.SSLError):
        hint = "Check that one authority signed both its certificate and yours"
    elif cluster.address.startswith("tls://"):
        hint += " with TLS, and that it accepts your certificate"
    else:
        hint += "; if it uses TLS, write tls://"
    return f"cannot reach a scheduler at {cluster.address}: {str(error) or 'no answer came'}. {hint}"
