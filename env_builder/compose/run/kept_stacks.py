"""Compose stacks that outlive the command that started them. The engine keeps them running."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from nyx_orch.backends.docker.engine import Engine
from nyx_orch.env_builder.compose.engine import containers, leftovers
from nyx_orch.env_builder.compose.engine.containers import Container
from nyx_orch.env_builder.compose.model import texts
from nyx_orch.env_builder.compose.plan.networks import network_host
from nyx_orch.env_builder.compose.plan.stack_plan import StackPlan
from nyx_orch.env_builder.compose.run import published_ports
from nyx_orch.env_builder.compose.run.service import LiveStack

_RECORD = "kept.json"


@dataclass(frozen=True, kw_only=True)
class Kept:
    folder: Path
    # Compose's name for it.
    project: str
    chain: str
    spec: str | None
    # Each service, and the port on which it listens.
    ports: Mapping[str, int | None]
    # The port of 127.0.0.1 for each service that is published.
    published: Mapping[str, int]
    # To be redacted from its logs.
    secrets: list[str]


@dataclass(frozen=True)
class Status:
    service: str
    container: Container | None
    # Where the host reaches it: 127.0.0.1:49153.
    address: str | None


def record(
    site: LiveStack, folder: Path, chain: str, spec: Path | None, ports: Mapping[str, int | None]
) -> Kept:
    """Publish the services on the host's loopback, and write down what `find` needs."""
    targets = {}
    for name, port in ports.items():
        host = network_host(site.plan.document["services"], name)
        if port and (network := site.wiring.networks.get(host)):
            targets[name] = host, network, port
    fields = {
        "project": site.project,
        "chain": chain,
        "spec": str(spec.resolve()) if spec else None,
        "ports": dict(ports),
        "published": published_ports.publish(folder, site.project, targets) if targets else {},
        "secrets": _secrets_in_use(site.plan),
    }
    (folder / "draft.json").write_text(json.dumps(fields))
    (folder / "draft.json").rename(folder / _RECORD)
    return _read(folder)


def find(engine: Engine | None) -> list[Kept]:
    """This user's, oldest first."""
    folders = [folder for folder in leftovers.folders(engine) if (folder / _RECORD).is_file()]
    return [
        _read(folder) for folder in sorted(folders, key=lambda folder: (folder / _RECORD).stat().st_mtime)
    ]


def status(engine: Engine, kept: Kept) -> list[Status]:
    """One for each container, and for each service that has none."""
    seen = containers.look(engine, kept.project)
    published = kept.published if published_ports.are_served(kept.folder) else {}
    addresses = {name: f"127.0.0.1:{port}" for name, port in published.items()}
    return [
        Status(name, container, addresses.get(name) if index == 0 else None)
        for name in kept.ports
        for index, container in enumerate(seen.get(name) or [None])
    ]


def remove(engine: Engine, kept: Kept) -> None:
    published_ports.unpublish(kept.folder)
    leftovers.remove_stack(engine, kept.folder)
    leftovers.sweep_images(engine)


def _secrets_in_use(plan: StackPlan) -> list[str]:
    given = [text for _, text in texts([plan.document, dict(plan.secret_values)])]
    passed = [value for value in plan.request.passed_env.values() if any(value in text for text in given)]
    return [*plan.secrets, *passed]


def _read(folder: Path) -> Kept:
    return Kept(folder=folder, **json.loads((folder / _RECORD).read_text()))
