"""Wire the merged services together.

Each repo keeps its own networks, on which the old names are aliases, so `db` still means that
repo's `db`. One more network joins all services under their new names.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nyx_orch.env_builder.compose.model import Json, Project, merged_name
from nyx_orch.env_builder.compose.seal import seal_network
from nyx_orch.env_builder.contract import EnvironmentRefused, Objection

# It has no hyphen, so no `<repo>-<name>` can collide with it.
SHARED_NETWORK = "shared"


def connect(projects: Sequence[Project], services: Json) -> Json:
    """Set the `networks` of each of the renamed services, and return the networks."""
    networks: Json = {}
    for project in projects:
        networks |= _join_own_networks(project, services)
    if shadows := list(_shadows(projects, services)):
        raise EnvironmentRefused(shadows)

    aliases = _names_across_repos(projects, services)
    for name in services:
        if (host := network_host(services, name)) != name:
            aliases[host].add(name)
    # With a single network there is no call for another, and an engine has few to give.
    common = next(iter(networks)) if len(networks) == 1 else SHARED_NETWORK
    for name, service in services.items():
        if "networks" in service:
            networks.setdefault(common, seal_network({}))
            how = service["networks"].setdefault(common, {})
            if aliases[name]:
                how["aliases"] = sorted({*how.get("aliases", ()), *aliases[name]})
    return networks


def network_host(services: Json, name: str) -> str:
    """The service whose network namespace this one lives in. As a rule, itself."""
    for _ in services:
        kind, _, other = services[name].get("network_mode", "").partition(":")
        if kind != "service":
            break
        name = other
    return name


def _join_own_networks(project: Project, services: Json) -> Json:
    repo, declared = project.repo.name, project.section("networks")
    networks = {}
    for name, original in project.section("services").items():
        service = services[merged_name(repo, name)]
        if "network_mode" in service:
            service.pop("networks", None)
            continue
        # A kept `hostname: db` would be announced on the shared network too.
        names = {name, original.get("container_name") or name, original.get("hostname") or name}
        service["networks"] = {}
        for network, how in sorted((original.get("networks") or {"default": None}).items()):
            aliases = sorted({*names, *((how or {}).get("aliases") or ())})
            service["networks"][merged_name(repo, network)] = {"aliases": aliases}
            networks[merged_name(repo, network)] = seal_network(declared.get(network, {}))
    return networks


def _aliases(service: Json) -> set[str]:
    return {alias for how in service.get("networks", {}).values() for alias in how["aliases"]}


def _shadows(projects: Sequence[Project], services: Json) -> Iterator[Objection]:
    taken = {name.lower() for name in services}
    for project in projects:
        for name in project.section("services"):
            new = merged_name(project.repo.name, name)
            for alias in sorted(_aliases(services[new])):
                if alias.lower() in taken and alias.lower() != new.lower():
                    yield Objection(
                        project.repo.name,
                        f"service {name} answers to {alias}, which is also the new name of another service",
                        "give that service's repo another name in `environment.repos`",
                    )


def _names_across_repos(projects: Sequence[Project], services: Json) -> defaultdict[str, set[str]]:
    """Repos that name the same network of the engine call each other by their old names there.

    Those names go on the shared network, unless two repos use them.
    """
    repos_on: defaultdict[str, set[str]] = defaultdict(set)
    repos_using: defaultdict[str, set[str]] = defaultdict(set)
    offers = []
    for project in projects:
        repo = project.repo.name
        for name in project.section("services"):
            new = merged_name(repo, name)
            for alias in _aliases(services[new]):
                repos_using[alias.lower()].add(repo)
            for network, how in services[new].get("networks", {}).items():
                if named := project.engine_name("networks", network.removeprefix(f"{repo}-")):
                    repos_on[named].add(repo)
                    offers.append((named, new, how["aliases"]))
    names: defaultdict[str, set[str]] = defaultdict(set)
    for named, service, aliases in offers:
        if len(repos_on[named]) > 1:
            names[service] |= {alias for alias in aliases if len(repos_using[alias.lower()]) == 1}
    return names
