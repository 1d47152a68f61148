"""The merge is a pure function, so its promises are checked on made-up projects."""

import copy
import itertools
from pathlib import Path

import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

from nyx_orch.env_builder.compose.model import Project
from nyx_orch.env_builder.compose.plan.merge import merge
from nyx_orch.env_builder.contract import EnvironmentRefused, Repo

# Few, and with hyphens, so that they often meet.
NAMES = st.sampled_from(["db", "web", "a", "b-db", "Cache_1"])
REPOS = st.lists(st.sampled_from(["a", "a-b", "shop", "billing"]), min_size=1, unique=True)
RESOURCES = ("networks", "volumes", "secrets", "configs")
quickly = settings(max_examples=60)


def project(name, services, **sections):
    return Project(Repo(name=name, path=Path("/", name)), {"name": name, "services": services, **sections})


@st.composite
def services(draw, earlier, declared):
    def some(names):
        return draw(st.lists(st.sampled_from(names), unique=True, max_size=2)) if names else []

    service = {
        "image": draw(st.sampled_from(["app", "app:latest", "redis:7"])),
        "depends_on": {name: {"condition": "service_started"} for name in some(earlier)},
        "volumes_from": [f"{name}:ro" for name in some(earlier)],
        "volumes": [{"type": "volume", "source": name, "target": "/v"} for name in some(declared["volumes"])],
        "secrets": [{"source": name} for name in some(declared["secrets"])],
        "configs": [{"source": name} for name in some(declared["configs"])],
        "ports": [{"target": 80, "published": "8080"}],
    }
    service |= draw(st.fixed_dictionaries({}, optional={"hostname": NAMES, "container_name": NAMES}))
    if draw(st.booleans()):
        service["build"] = {"context": "/src", "tags": ["mine:1"]}
    for name in some(earlier)[:1]:
        service[draw(st.sampled_from(["network_mode", "pid", "ipc"]))] = f"service:{name}"
    if "network_mode" not in service:
        service["links"] = some(earlier)
        service["networks"] = dict.fromkeys(some(declared["networks"]) or ["default"])
    return service


@st.composite
def projects(draw):
    made = []
    for repo in draw(REPOS):
        declared = {section: draw(st.lists(NAMES, unique=True, max_size=2)) for section in RESOURCES}
        names = draw(st.lists(NAMES, unique=True, min_size=1, max_size=3))
        sections = {section: {n: {"name": f"{repo}_{n}"} for n in declared[section]} for section in RESOURCES}
        for entry in (*sections["networks"].values(), *sections["volumes"].values()):
            entry |= draw(st.sampled_from([{}, {"name": "theirs", "external": True}]))
        made.append(
            project(repo, {n: draw(services(names[:i], declared)) for i, n in enumerate(names)}, **sections)
        )
    return made


def merged(given):
    try:
        return merge(given).document
    except EnvironmentRefused:
        reject()


def answering(document, asker, name):
    """The services that the engine's DNS may give `asker` for a name."""
    mine = document["services"][asker]["networks"]
    return {
        other
        for other, service in document["services"].items()
        for network, how in service.get("networks", {}).items()
        if network in mine and name in (other, *how.get("aliases", ()))
    }


@quickly
@given(projects())
def test_nothing_collides_and_nothing_is_lost(given):
    document = merged(given)
    for section in ("services", "secrets", "configs"):
        expected = [f"{each.repo.name}-{name}" for each in given for name in each.section(section)]
        assert sorted(document.get(section, ())) == sorted(expected)
    built = [service["image"] for service in document["services"].values() if "build" in service]
    assert len(set(built)) == len(built)
    assert all(image.startswith("nyx-orch-build/") and image.islower() for image in built)


@quickly
@given(projects())
def test_no_reference_dangles_or_crosses_into_another_repo(given):
    document = merged(given)
    for each in given:
        own = {f"{each.repo.name}-{name}" for name in each.section("services")}
        for service in map(document["services"].get, own):
            modes = [service.get(key, "").removeprefix("service:") for key in ("network_mode", "pid", "ipc")]
            before_colon = [
                text.partition(":")[0] for text in service["volumes_from"] + service.get("links", [])
            ]
            assert {*service.get("depends_on", ()), *before_colon, *filter(None, modes)} <= own
            assert set(service.get("networks", ())) <= set(document["networks"])
            for section in ("volumes", "secrets", "configs"):
                assert all(use["source"] in document[section] for use in service[section])


@quickly
@given(projects(), st.randoms())
def test_the_same_input_gives_the_same_output_and_is_left_alone(given, random):
    before = copy.deepcopy(given)
    assert repr(merged(given)) == repr(merged(random.sample(given, len(given))))
    assert given == before


@quickly
@given(projects())
def test_an_old_name_stays_in_its_repo_and_a_new_one_works_in_the_others(given):
    document = merged(given)
    networked = {name for name, service in document["services"].items() if "networks" in service}
    for each in given:
        own = {f"{each.repo.name}-{name}" for name in each.section("services")}
        for asker in own & networked:
            for name, service in each.section("services").items():
                assert "network_mode" in service or answering(document, asker, name) <= own
            assert all(len(answering(document, asker, name)) == 1 for name in {*document["services"]} - own)


@quickly
@given(projects())
def test_services_of_one_repo_meet_only_where_their_file_says(given):
    services = merged(given)["services"]
    for each in given:
        for (one, first), (other, second) in itertools.combinations(each.section("services").items(), 2):
            before = {*first.get("networks", ())} & {*second.get("networks", ())}
            ours, theirs = (services[f"{each.repo.name}-{name}"].get("networks", {}) for name in (one, other))
            assert bool(ours.keys() & theirs.keys()) == bool(before)


def test_the_engines_own_bridge_is_not_the_default_network():
    shop = project("shop", {"web": {"image": "x"}, "old": {"image": "x", "network_mode": "bridge"}})
    assert answering(merge([shop]).document, "shop-web", "shop-old") == set()


@quickly
@given(projects())
def test_nothing_ties_it_to_the_host_or_to_another_run(given):
    document = merged(given)
    assert all(network["internal"] for network in document["networks"].values())
    for section in RESOURCES:
        assert all(not {"name", "external"} & set(entry) for entry in document.get(section, {}).values())
    for service in document["services"].values():
        assert not {"ports", "hostname", "container_name"} & set(service)
        assert "tags" not in service.get("build", {})


def test_two_things_with_one_new_name_are_refused():
    with pytest.raises(EnvironmentRefused, match="would both be named a-b-db"):
        merge([project("a", {"b-db": {"image": "x"}}), project("a-b", {"db": {"image": "x"}})])


def test_an_old_name_may_not_shadow_a_new_one():
    with pytest.raises(EnvironmentRefused, match="answers to shop-web"):
        merge([project("billing", {"shop-web": {"image": "stub"}}), project("shop", {"web": {"image": "x"}})])


def test_secrets_and_configs_keep_their_place_in_the_container():
    service = {"image": "x", "secrets": [{"source": "key"}], "configs": [{"source": "ini"}]}
    shop = project("shop", {"web": service}, secrets={"key": {}}, configs={"ini": {}})
    web = merge([shop]).document["services"]["shop-web"]
    assert web["secrets"] == [{"source": "shop-key", "target": "/run/secrets/key"}]
    assert web["configs"] == [{"source": "shop-ini", "target": "/ini"}]


def test_a_sibling_that_reuses_a_built_tag_follows_it():
    shop = project(
        "shop", {"web": {"image": "app", "build": {"context": "/"}}, "job": {"image": "app:latest"}}
    )
    services = merge([shop]).document["services"]
    assert services["shop-job"]["image"] == services["shop-web"]["image"] == "nyx-orch-build/shop-web"


def test_repos_that_name_one_network_or_volume_go_on_sharing_it():
    def on_backend(repo, name):
        service = {"image": "x", "networks": {"n": None}, "volumes": [{"type": "volume", "source": "v"}]}
        theirs = {"name": "backend", "external": True}
        return project(repo, {name: service, "db": service}, networks={"n": theirs}, volumes={"v": theirs})

    document = merge([on_backend("shop", "web"), on_backend("billing", "api")]).document
    assert answering(document, "shop-web", "api") == {"billing-api"}
    assert answering(document, "shop-web", "db") == {"shop-db"}
    assert list(document["volumes"]) == ["billing-v"]
