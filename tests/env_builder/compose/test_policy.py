"""What a compose file may ask of the host. These only plan: nothing is started."""

import os
import socket

import pytest
import yaml

from support.command import write

HOST_FEATURES = {
    "privileged": True,
    "cap_add": ["SYS_ADMIN"],
    "security_opt": ["seccomp=unconfined"],
    "devices": ["/dev/null:/dev/x"],
    "device_cgroup_rules": ["c 1:3 r"],
    "network_mode": "host",
    "pid": "host",
    "ipc": "container:other",
    "uts": "host",
    "cgroup": "host",
    "cgroup_parent": "other",
    "userns_mode": "host",
    "runtime": "other",
    "volumes_from": ["container:other"],
    "external_links": ["other"],
    "sysctls": {"kernel.msgmax": 1},
    "scale": 1000,
    "oom_score_adj": -1000,
    "logging": {"driver": "syslog"},
    "deploy": {"resources": {"reservations": {"devices": [{"capabilities": ["gpu"]}]}}},
    "volumes": [{"type": "bind", "source": ".", "target": "/a", "bind": {"propagation": "rshared"}}],
}
BUILD_FEATURES = {
    "ssh": ["default"],
    "network": "host",
    "privileged": True,
    "cache_to": ["type=local,dest=out"],
    "cache_from": ["type=local,src=in"],
}


def test_all_host_features_are_reported_in_one_go_and_one_flag_permits_them(plan, refusal, repo):
    services = {key: {"image": "app", key: value} for key, value in HOST_FEATURES.items()}
    services |= {f"b-{key}": {"build": {"context": ".", key: value}} for key, value in BUILD_FEATURES.items()}
    services["remote"] = {"build": "https://git.invalid/app.git"}
    services["unresolved"] = {"build": "./a://../.."}
    services["user"] = {"image": "app", "volumes": ["disk:/disk"], "networks": ["lan"]}
    document = {
        "services": services,
        "volumes": {"disk": {"driver_opts": {"type": "none", "o": "bind", "device": "/nowhere"}}},
        "networks": {"lan": {"driver": "macvlan"}},
    }
    shop = repo(yaml.safe_dump(document))
    said = refusal(shop)
    places = [f"services.{name}." for name in services if name != "user"] + ["volumes.disk.", "networks.lan."]
    assert [place for place in places if not any(place in line for line in said)] == []
    assert len(said) == len(places) and all("--allow-host-access" in line for line in said)
    assert plan(shop, allow_host_access=True).document["services"]["shop-privileged"]["privileged"]


@pytest.mark.parametrize(
    "service",
    [
        "{image: app, use_api_socket: true}",
        "{provider: {type: a-host-program}}",
        "{image: app, post_start: [{command: id, privileged: true}]}",
    ],
)
def test_newer_keys_are_refused_whether_or_not_this_compose_knows_them(refusal, repo, service):
    assert refusal(repo(f"services: {{web: {service}}}"))


def test_everyday_keys_need_no_flag(plan, repo):
    compose = """
        version: "3"
        x-anything: &base {image: app, restart: always, init: true, privileged: false}
        services:
          web:
            <<: *base
            x-note: 1
            cap_drop: [ALL]
            security_opt: ["no-new-privileges:true"]
            sysctls: {net.core.somaxconn: 1024}
            logging: {driver: none}
            network_mode: bridge
            extra_hosts: ["host.docker.internal:host-gateway"]
            labels: {traefik.enable: "true"}
            ulimits: {nofile: 1024}
            ports: !reset []
            storage_opt: {size: 1G}
            blkio_config: {weight: 300}
          built: {build: {context: ., extra_hosts: ["mirror:127.0.0.1"]}}
        networks: {default: {driver_opts: {com.docker.network.driver.mtu: 1400}}}
    """
    web = plan(repo(compose)).document["services"]["shop-web"]
    assert web["logging"]["driver"] == "json-file" and list(web["networks"]) == ["shop-engine.bridge"]
    assert "labels" not in web and "network_mode" not in web


@pytest.mark.parametrize(
    "build",
    [
        """context: './$${".."}/other'""",
        """dockerfile: '%{ if true }..%{ endif }/Dockerfile'""",
        """additional_contexts: {more: './$${".."}/other'}""",
        """secrets: [{source: s, target: 'a$${jsonencode(range(2))}'}]""",
    ],
)
def test_a_build_may_hold_no_template_for_buildx_to_evaluate(refusal, repo, build):
    compose = f"services: {{web: {{build: {{{build}}}}}}}\nsecrets: {{s: {{file: compose.yaml}}}}"
    assert "buildx evaluates" in refusal(repo(compose))[0]


def test_a_socket_needs_host_access_even_on_a_permitted_path(refusal, repo, monkeypatch):
    shop = repo("services: {web: {image: app, volumes: ['./s:/s']}}")
    monkeypatch.chdir(shop.path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("s")
        [objection] = refusal(shop, may_read=lambda _: True)
    assert "socket" in objection and "--allow-host-access" in objection


SERVICE = "services: {web: {image: app, %s}}"
BY_VARIABLE = SERVICE % "env_file: '${WHERE:-~}/a.env'"
OUTSIDE = {
    "bind": (SERVICE % "volumes: ['../outside:/x']", {}),
    "bind by a link": (SERVICE % "volumes: ['./link:/x']", {}),
    "bind from home": (SERVICE % "volumes: ['~/a.env:/x']", {}),
    "context": (SERVICE % "build: ../outside", {}),
    "dockerfile": (SERVICE % "build: {context: ., dockerfile: link/a.env}", {}),
    "additional context": (SERVICE % "build: {context: ., additional_contexts: {a: link}}", {}),
    "secret": (SERVICE % "secrets: [a]" + "\nsecrets: {a: {file: link/a.env}}", {}),
    "config": (SERVICE % "configs: [a]" + "\nconfigs: {a: {file: ../outside/a.env}}", {}),
    "env_file": (SERVICE % "env_file: ../outside/a.env", {}),
    "env_file from home": (SERVICE % "env_file: [{path: ~/a.env}]", {}),
    "env_file by a variable": (SERVICE % "env_file: '${NO:-$WHERE}/a.env'", {".env": "WHERE=link"}),
    "env_file by an anchor": ("x-a: &a {env_file: link/a.env}\n" + SERVICE % "<<: [*a]", {}),
    "env_file in the override": (SERVICE % "", {"compose.override.yml": SERVICE % "env_file: link/a.env"}),
    "extends": (SERVICE % "extends: {file: link/a.yaml, service: a}", {}),
    "env_file of an extended file": (
        SERVICE % "extends: {file: sub/b.yaml, service: web}",
        {"sub/b.yaml": SERVICE % "env_file: ../link/a.env"},
    ),
    "include": ("include: [../outside/a.yaml]", {}),
    "env_file of an include": ("include: [{path: b.yaml, env_file: link/a.env}]", {"b.yaml": SERVICE % ""}),
    "an included file's own variable": (
        "include: [sub/b.yaml]",
        {"sub/b.yaml": SERVICE % "env_file: '${WHERE:-.}/a.env'", "sub/.env": "WHERE=../link"},
    ),
    "project_directory": (
        "include: [{path: b.yaml, project_directory: link}]",
        {"b.yaml": SERVICE % "env_file: a.env", "a.env": ""},
    ),
    "a variable that only the second file's folder sets": (
        "include: [{path: [b.yaml, sub/c.yaml]}]",
        {"b.yaml": BY_VARIABLE, "sub/c.yaml": SERVICE % "", "sub/.env": "WHERE=."},
    ),
    "a variable of a .env that is turned off": (
        "include: [{path: sub/b.yaml, env_file: /dev/null}]",
        {"sub/b.yaml": BY_VARIABLE, "sub/.env": "WHERE=."},
    ),
    "a variable of an env file that is named twice": (
        "include: [{path: b.yaml, env_file: [1.env, 2.env, 1.env]}]",
        {"b.yaml": SERVICE % "env_file: $A$B/a.env", "1.env": "A=li", "2.env": "A=x\nB=nk"},
    ),
}


@pytest.mark.parametrize(("compose", "others"), OUTSIDE.values(), ids=OUTSIDE)
def test_a_path_outside_needs_its_grant(plan, refusal, repo, tmp_path, monkeypatch, compose, others):
    outside = tmp_path / "outside"
    write(outside, {"a.env": "A=private", "a.yaml": "services: {a: {image: private}}"})
    monkeypatch.setenv("DOCKER_CONFIG", os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))
    monkeypatch.setenv("HOME", str(outside))
    shop = repo(compose, others)
    (shop.path / "link").symlink_to(outside)
    said = refusal(shop)
    assert all(f"--allow-path {outside}" in line and "private" not in line for line in said)
    assert plan(shop, may_read=lambda path: path.is_relative_to(outside)).services


@pytest.mark.parametrize(
    ("name", "compose"),
    [
        (".env", SERVICE % ""),
        ("compose.override.yaml", SERVICE % ""),
        ("sub/.env", "include: [{path: sub/b.yaml, project_directory: $UNSET}]"),
        ("other/.env", "include: [$PWD/other/down/../b.yaml]"),
        (".dockerignore", SERVICE % "build: ."),
        ("Dockerfile.dockerignore", SERVICE % "build: ."),
        ("dockerfile", SERVICE % "build: ."),
    ],
)
def test_a_file_that_compose_reads_unasked_may_not_lead_outside(refusal, repo, tmp_path, name, compose):
    write(tmp_path, {"private": "not for you"})
    shop = repo(compose, {"sub/b.yaml": SERVICE % "", "sub/deep/file": "", "other/file": ""})
    (shop.path / "other/down").symlink_to("../sub/deep")
    (shop.path / name).symlink_to(tmp_path / "private")
    [objection] = refusal(shop)
    assert "--allow-path" in objection


@pytest.mark.parametrize(
    ("compose", "said"),
    [
        ("include: ['oci://registry.invalid/app']", "from the network"),
        ("!!binary aW5jbHVkZQ==: [other.yaml]", "!!binary"),
        (SERVICE % "env_file: fifo", "not a regular file"),
        (SERVICE % r'env_file: "${UNSET}a\Nb"', "not printable"),
        ("include: [{path: b.yaml, env_file: !reset a.env}]", "has a tag"),
        ("include: [{path: [/dev/null, compose.yaml]}]", "first `path`"),
        ("include: [{path: b.yaml, env_file: null}]", "a null"),
        ("include: [{path: b.yaml, project_directory: 0x10}]", "a number"),
        ("include: [{path: b.yaml, <<: {env_file: a.env}, env_file: []}]", "set twice"),
        ("include: [{path: b.yaml, '<<': {env_file: a.env}}]", "give each of its keys once"),
        (SERVICE % "build: 'docker-image://a'", "context is no folder"),
        (SERVICE % "build: 'service:a'", "context is no folder"),
        (
            SERVICE % "build: {context: ., secrets: [{source: a, target: 'a,env=HOME'}]}"
            + "\nsecrets: {a: {file: compose.yaml}}",
            "secrets[0].target",
        ),
    ],
)
def test_what_cannot_be_checked_is_refused(refusal, repo, compose, said):
    shop = repo(compose)
    os.mkfifo(shop.path / "fifo")
    [objection] = refusal(shop)
    assert said in objection


def test_a_variable_in_a_path_needs_one_source(plan, refusal, repo, tmp_path, monkeypatch):
    others = {"b.yaml": BY_VARIABLE, "b.env": "WHERE=.", "a.env": "A=1"}
    shop = repo("include: [{path: b.yaml, env_file: b.env}]", others)
    assert plan(shop).document["services"]["shop-web"]["environment"] == {"A": "1"}
    write(shop.path, {"elsewhere/b.env": ""})
    monkeypatch.chdir(shop.path / "elsewhere")
    [objection] = refusal(shop)
    assert "more than one env file" in objection
    assert plan(repo("include: [{path: b.yaml, env_file: $PWD/b.env}]")).services
