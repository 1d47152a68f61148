"""What Compose may read of a checkout's secrets, and what the output shows of them."""

import subprocess

import pytest

from support.command import apply, nyx, write
from support.images import engine, shell_image

SECRET = "made-up-4417"
CHAIN = """
    apiVersion: nyx-orch/v1
    kind: Chain
    name: chain
    expect: not_confirmed
    environment: {repos: {shop: .}, reuse: true}
    steps:
      - {id: get, http: {service: shop-web, path: "/{{ payload }}"}, payload: found.txt, control: Dockerfile}
    oracle: {output_contains: PASSWORD=}
"""
WEB = "services: {web: {image: app, %s}}"


@pytest.fixture
def checkout(tmp_path):
    engine()
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    write(tmp_path, {".gitignore": ".env*", ".env": f"PASSWORD={SECRET}\nLEVEL=debug", "chain.yaml": CHAIN})
    write(tmp_path, {"part/.env": f"PASSWORD={SECRET}", "part/compose.yaml": "services: {db: {image: app}}"})
    (tmp_path / "link").symlink_to(".env")
    return tmp_path


def render(checkout, compose, *flags):
    write(checkout, {"compose.yaml": compose})
    done = nyx("env", "render", "chain.yaml", *flags, cwd=checkout)
    assert SECRET not in done.stdout + done.stderr
    return done


def test_an_ignored_env_file_is_read_only_when_permitted_and_then_masked(checkout):
    compose = "services: {web: {image: 'app:${PASSWORD:-none}', environment: [PASSWORD, LEVEL]}}"
    done = render(checkout, compose)
    assert "debug" not in done.stdout and f"--allow-path {checkout}/.env" in done.stderr
    done = render(checkout, compose, "--allow-path", ".env")
    assert "PASSWORD: '[redacted]'" in done.stdout and "LEVEL: debug" in done.stdout


def test_an_error_that_may_come_of_it_says_so(checkout):
    done = render(checkout, WEB % "command: '${LEVEL:?}'")
    assert done.returncode == 2 and f"--allow-path {checkout}/.env" in done.stderr


@pytest.mark.parametrize(
    ("compose", "path"),
    [
        (WEB % "env_file: link", ".env"),
        (WEB % "label_file: part/.env", "part/.env"),
        (WEB % "secrets: [s]" + "\nsecrets: {s: {file: part/.env}}", "part/.env"),
        (WEB % "configs: [c]" + "\nconfigs: {c: {file: .git/config}}", ".git/config"),
        (WEB % "init: true" + "\ninclude: [part/compose.yaml]", "part/.env"),
        (WEB % "volumes: ['./part/.env:/e']", "part/.env"),
        (WEB % "volumes: ['./.git:/g']", ".git"),
        (WEB % "build: {context: ., dockerfile: part/.env}", "part/.env"),
        (WEB % "build: {context: ., additional_contexts: {g: .git}}", ".git"),
    ],
)
def test_a_compose_file_cannot_name_one(checkout, compose, path):
    done = render(checkout, compose, "--allow-host-access")
    assert done.returncode == 2 and "may hold secrets: it is git's own" in done.stderr
    assert f"--allow-path {checkout}/{path}" in done.stderr


@pytest.mark.parametrize("key", ["ports: [$PASSWORD]", "volumes: ['/nowhere/$PASSWORD:/a']"])
@pytest.mark.parametrize("environment", ["reuse: true", "env_file: .env"])
def test_a_refusal_does_not_quote_a_secret(checkout, key, environment):
    write(checkout, {"chain.yaml": CHAIN.replace("reuse: true", environment)})
    done = render(checkout, WEB % key, "--allow-path", ".env")
    assert done.returncode == 2 and "[redacted]" in done.stderr


def test_the_secrets_of_a_services_own_env_file_are_masked(checkout):
    write(checkout, {"web.env": f"URL=postgres://shop:{SECRET}@db/shop\nAPI_KEY: {SECRET}-too"})
    assert "@db/shop" in render(checkout, WEB % "env_file: web.env").stdout


@pytest.mark.parametrize("how", ["volumes: ['.:/www']", "build: ."])
def test_mounts_and_builds_lack_them_unless_permitted(checkout, how):
    script = "cd /www; cat .env part/.env > found.txt; ls .git >> found.txt; httpd -f"
    image = "" if "build" in how else f"image: '{shell_image()}', "
    write(checkout, {
        "compose.yaml": f"services: {{web: {{{image}{how}, expose: [80], command: [sh, -c, '{script}']}}}}",
        "Dockerfile": f"FROM {shell_image()}\nCOPY . /www",
        "chain.yaml": CHAIN.replace("{output_contains: PASSWORD=}", "{output_matches: PASSWORD=|HEAD}"),
    })  # fmt: skip
    _, [result] = apply("chain.yaml", "--allow-install", cwd=checkout)
    assert result["verdict"] == "not_confirmed", result["message"]
    _, [result] = apply("chain.yaml", "--allow-install", "--allow-path", ".env", cwd=checkout)
    assert result["verdict"] == "confirmed" and SECRET not in str(result)


@pytest.mark.parametrize(
    ("service", "line"),
    [("build: .", "COPY .env /"), ("build: ., command: cat /www/.env", "COPY . /www")],
    ids=["build", "start"],
)
def test_a_failure_that_may_come_of_that_says_so(checkout, service, line):
    write(checkout, {"compose.yaml": f"services: {{web: {{{service}}}}}"})
    write(checkout, {"Dockerfile": f"FROM {shell_image()}\n{line}"})
    _, [result] = apply("chain.yaml", "--allow-install", cwd=checkout)
    assert result["verdict"] == "errored" and f"--allow-path {checkout}/.env" in result["message"]
