"""`--cluster` and its options. Dask is imported only when it is used."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from nyx_orch.orchestrator.cli.errors import Refused
from nyx_orch.orchestrator.cli.options.common import BackendOptions, gathered, option
from nyx_orch.orchestrator.execute.schedule.caps import Caps
from nyx_orch.orchestrator.report.printable import printable
from nyx_orch.orchestrator.spec.problems import InvalidSpecs
from nyx_orch.orchestrator.spec.units import parse_duration

if TYPE_CHECKING:
    from nyx_orch.orchestrator.cli.session import Session
    from nyx_orch.orchestrator.cluster.client.dispatch import ClusterListener
    from nyx_orch.orchestrator.spec.model import Case
    from nyx_orch.orchestrator.spec.read.cases import Overrides

_ADDRESS = re.compile(r"(?:(tcp|tls)://)?([\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})/?", re.ASCII)


@dataclass(frozen=True)
class Cluster:
    address: str
    # The authority, the certificate and its key.
    tls_files: tuple[Path | None, ...]
    patience: float

    @contextmanager
    def prepare(
        self,
        session: Session,
        backend_flags: BackendOptions,
        overrides: Overrides,
        cases: Sequence[Case],
        caps: Caps,
    ) -> Iterator[Callable[[ClusterListener], None]]:
        """Gives the function that runs the cases."""
        from nyx_orch.orchestrator.cli.session import needs_of
        from nyx_orch.orchestrator.cli.specs import refusal
        from nyx_orch.orchestrator.cluster.client import run
        from nyx_orch.orchestrator.cluster.client.link import ClusterError, Endpoint
        from nyx_orch.orchestrator.cluster.messages import Terms

        permissions = session.planner.permissions
        terms = Terms(
            permissions=permissions,
            overrides=overrides,
            needs=needs_of(permissions, backend_flags),
            minimum=backend_flags.minimum,
            pinned=backend_flags.pinned,
        )
        preparing = run.prepare(
            Endpoint(self.address, *self.tls_files), terms, cases, session.interrupts.cancel
        )
        with ExitStack() as closing:
            try:
                prepared = closing.enter_context(preparing)
            except InvalidSpecs as invalid:
                raise refusal(invalid) from None
            except (ClusterError, OSError) as error:
                raise Refused(printable(str(error))) from None
            yield partial(prepared.run, caps, self.patience)


def _cluster(
    cluster: str | None,
    cluster_wait: float,
    tls_ca_file: Path | None,
    tls_cert: Path | None,
    tls_key: Path | None,
) -> Cluster | None:
    if cluster is None:
        return None
    found = _ADDRESS.fullmatch(cluster)
    if not found or not 0 < int(found[3]) < 65536:
        raise click.BadParameter("write tls://HOST:PORT or tcp://HOST:PORT", param_hint="--cluster")
    files = (tls_ca_file, tls_cert, tls_key)
    scheme = found[1] or ("tls" if any(files) else "tcp")
    if scheme == "tcp" and any(files):
        raise click.BadParameter("with TLS files, the address must start with tls://", param_hint="--cluster")
    place = f"{found[2]}:{found[3]}"
    if scheme == "tcp" and not found[1] and not _is_loopback(found[2]):
        raise click.BadParameter(
            f"your code and --env values would go to {place} unencrypted. Pass --tls-ca-file, --tls-cert "
            f"and --tls-key, or, to permit it, write tcp://{place}",
            param_hint="--cluster",
        )
    return Cluster(f"{scheme}://{place}", files, cluster_wait)


def _is_loopback(host: str) -> bool:
    """By its spelling alone: what a name resolves to can change before it is dialled."""
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

cluster_options = gathered(
    "cluster",
    _cluster,
    option("--cluster", metavar="ADDRESS", help="Run on the workers of the Dask scheduler at this address."),
    option(
        "--cluster-wait",
        type=parse_duration,
        default="15s",
        show_default=True,
        metavar="TIME",
        help="How long a spec waits for a worker to come, or to come back.",
    ),
    option("--tls-ca-file", type=_FILE, metavar="FILE", help="The authority of the cluster's certificates."),
    option("--tls-cert", type=_FILE, metavar="FILE", help="Your certificate for the cluster."),
    option("--tls-key", type=_FILE, metavar="FILE", help="Its private key."),
)
