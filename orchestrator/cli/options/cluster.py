"""`--cluster` and its options."""

from pathlib import Path

import click

from nyx_orch.orchestrator.cli.options.common import gathered, option
from nyx_orch.orchestrator.options import Cluster
from nyx_orch.orchestrator.spec.units import parse_duration


def _cluster(
    cluster: str | None,
    cluster_wait: float,
    tls_ca_file: Path | None,
    tls_cert: Path | None,
    tls_key: Path | None,
) -> Cluster | None:
    return None if cluster is None else Cluster.at(cluster, (tls_ca_file, tls_cert, tls_key), cluster_wait)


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
