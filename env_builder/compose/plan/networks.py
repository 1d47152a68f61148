"""Wire the merged services together.

Each repo keeps its own networks, on which the old names are aliases, so `db` still means that
repo's `db`. More networks join each service to those of the other repos, under their new names. None
of them joins two services that their own compose file keeps apart.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from nyx_orch.env_builder.compose.model import Json, Project, merged_name
from nyx_orch.env_builder.compose.plan.seal import seal_network
from nyx_orch.env_builder.contract import ComposeProblem, EnvironmentRefused

# It has no hyphen, so no `<repo>-<name>` can collide with it.
_SHARED = "shared"
_ENGINE_BRIDGE = "engine.bridge"


def connect(projects: Sequence[Project], services: Json) -> Json:
    """Set the `networks` of each of the renamed services, and return the networks."""
    networks: Json = {}
    for project in projects:
        networks |= _join_own_networks(project, services)
    own = set(networks)
    if shadows := list(_shadows(projects, services)):
        raise EnvironmentRefused(shadows)

    aliases = _names_across_repos(projects, services)
    for name in services:
        if (host := network_host(services, name)) != name:
            aliases[host].add(name)
    shared = _meeting_places(projects, services) if len(projects) > 1 else []
    for number, members in enumerate(shared, 1):
        network = f"{_SHARED}{number}" if len(shared) > 1 else _SHARED
        networks[network] = seal_network({})
        for name in members:
            services[name]["networks"][network] = {}
    for name, service in services.items():
        for network, how in service.get("networks", {}).items():
            if names := {alias for alias in aliases[name] if network not in own or alias in services}:
                how["aliases"] = sorted({*how.get("aliases", ()), *names})
    return networks


def entrances(services: Json) -> dict[str, str]:
    """For each service that is on a network, the one through which the run reaches it. Few are used."""
    chosen: dict[str, str] = {}
    groups = _members(services)
    for network in sorted(groups, key=lambda network: -len(groups[network])):
        chosen = dict.fromkeys(groups[network], network) | chosen
    return chosen


def network_host(services: Json, name: str) -> str:
    """The service whose network namespace this one lives in. As a rule, itself."""
    for _ in services:
        kind, _, other = services[name].get("network_mode", "").partition(":")
        if kind != "service":
            break
        name = other
    return name


def _members(services: Json) -> dict[str, set[str]]:
    """The services on each network."""
    groups: dict[str, set[str]] = {}
    for name, service in services.items():
        for network in service.get("networks", ()):
            groups.setdefault(network, set()).add(name)
    return groups


def _meeting_places(projects: Sequence[Project], services: Json) -> list[set[str]]:
    """The members of each network between repos. As a rule it is one network, with every service."""
    whole: set[str] = set()
    divided: list[list[set[str]]] = []
    for project in projects:
        names = [merged_name(project.repo.name, name) for name in project.section("services")]
        groups = list(_members({name: services[name] for name in names}).values())
        everyone = set[str]().union(*groups)
        if all(any({*pair} <= group for group in groups) for pair in itertools.combinations(everyone, 2)):
            whole |= everyone
        else:
            divided.append(_largest(groups))
    if not divided:
        return [whole] if whole else []
    pairs = [one | other for a, b in itertools.combinations(divided, 2) for one in a for other in b]
    # With one divided repo there are no pairs, and it has only the others to meet.
    return [whole | group for group in pairs or (divided[0] if whole else ())]


def _largest(groups: Sequence[set[str]]) -> list[set[str]]:
    """Each group once, unless it is part of another."""
    return [
        group
        for number, group in enumerate(groups)
        if group not in groups[:number] and not any(group < other for other in groups)
    ]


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
        # The engine's own bridge is another network than the project's default one.
        default = _ENGINE_BRIDGE if "network_mode" in original else "default"
        for network, how in sorted((original.get("networks") or {default: None}).items()):
            aliases = sorted({*names, *((how or {}).get("aliases") or ())})
            service["networks"][merged_name(repo, network)] = {"aliases": aliases}
            networks[merged_name(repo, network)] = seal_network(declared.get(network, {}))
    return networks


def _aliases(service: Json) -> set[str]:
    return {alias for how in service.get("networks", {}).values() for alias in how["aliases"]}


def _shadows(projects: Sequence[Project], services: Json) -> Iterator[ComposeProblem]:
    taken = {name.lower() for name in services}
    for project in projects:
        for name in project.section("services"):
            new = merged_name(project.repo.name, name)
            for alias in sorted(_aliases(services[new])):
                if alias.lower() in taken and alias.lower() != new.lower():
                    yield ComposeProblem(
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
