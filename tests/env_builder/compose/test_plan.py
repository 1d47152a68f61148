"""Planning, with the real Compose plugin and no engine."""

import json
import os
import subprocess

import pytest
import yaml

from nyx_orch.env_builder.contract import Ready, Repo
from support.command import write

LIVE_KEY = "sk_" + "live_" + "0" * 24
WEB = "services: {web: {image: app}}"


@pytest.fixture(autouse=True)
def no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")


def environment(planned, service="shop-web"):
    return planned.document["services"][service]["environment"]


def read_back(planned):
    """The rendered text, as Compose understands it."""
    argv = ["docker", "compose", "-f", "-", "config", "--format=json"]
    done = subprocess.run(argv, input=planned.render(str), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.replace("$$", "$"))


def test_two_repos_each_with_a_db_give_one_valid_file(plan, repo):
    compose = """
        services:
          web:
            build: .
            ports: ["53:53/udp", "8080:8000"]
            links: [db]
            volumes: [".:/app", "data:/data", "/etc/localtime:/etc/localtime:ro"]
            secrets: [key]
            deploy: {resources: {limits: {memory: 64m}}}
          db: {image: redis, expose: [6379], hostname: db, networks: {default: {ipv4_address: 10.5.0.5}}}
          job: {image: redis, network_mode: "service:db"}
        networks: {default: {ipam: {config: [{subnet: 10.5.0.0/16}]}}}
        volumes: {data: {external: true}}
        secrets: {key: {file: key.txt}}
    """
    repos = [repo(compose, {"key.txt": "test"}, name) for name in ("shop", "billing")]
    planned = plan(*repos)
    assert planned.services == {
        f"{name}-{service}": port
        for name in ("shop", "billing")
        for service, port in {"web": 8000, "db": 6379, "job": None}.items()
    }
    assert set(read_back(planned)["services"]) == set(planned.services)
    assert "10.5.0" not in planned.render(str) and "localtime" not in planned.render(str)
    assert any("fixed address" in note for note in planned.notes)
    assert plan(*repos).render(str) == planned.render(str)


def test_a_repo_with_no_compose_file_needs_no_docker(plan, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert plan(Repo(name="lib", path=tmp_path)).services == {}


def test_a_missing_client_or_plugin_is_named(refusal, repo, tmp_path, monkeypatch):
    shop = repo(WEB)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert refusal(shop)[0].startswith("shop: cannot read compose.yaml: there is no `docker` on the PATH")
    write(tmp_path, {"docker": "#!/bin/sh\necho \"docker: 'compose' is not a docker command.\" >&2; exit 1"})
    (tmp_path / "docker").chmod(0o755)
    assert "no compose plugin" in refusal(shop)[0]


def test_text_survives_whatever_it_holds(plan, repo):
    values = [
        "$HOME",
        "${X:?}",
        "$$",
        'a"b',
        "a'b",
        "a\\",
        "a\\n",
        "\\$",
        "a\nb\r\n",
        " # c ",
        "1e3",
        "é\u2028😀",
        "",
    ]
    env = {f"V{number}": value for number, value in enumerate(values)}
    compose = {"services": {"web": {"image": "app", "environment": {"K$": "k", **{n: f"${n}" for n in env}}}}}
    planned = plan(repo(yaml.safe_dump(compose), env=env))
    assert (
        environment(planned) == read_back(planned)["services"]["shop-web"]["environment"] == env | {"K$": "k"}
    )


def test_the_hosts_variables_stay_out(plan, repo, monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "leaked")
    monkeypatch.setenv("COMPOSE_PROFILES", "debug")
    monkeypatch.setenv("PATH", os.environ["PATH"] + ":/leaked")
    shop = repo("""
        services:
          web:
            build: {context: ., args: [HOST_SECRET]}
            environment: [HOST_SECRET, DOCKER_CONFIG, "A=${HOST_SECRET}", "B=${PWD}", "C=${PATH}"]
          debug: {image: app, profiles: [debug]}
    """)
    planned = plan(shop)
    assert list(planned.services) == ["shop-web"]
    assert environment(planned)["B"] == str(shop.path) and "DOCKER_CONFIG" not in environment(planned)
    assert "leaked" not in json.dumps(read_back(planned))
    assert "HOST_SECRET is not set" in planned.notes[0]


def test_where_variables_come_from(plan, repo, tmp_path):
    write(tmp_path, {"test.env": "B=file-b\nC=file-c\nD='${HOME}'"})
    shop = repo(
        "services: {web: {image: app, environment: [A, B, C, D, E, F]}}",
        {".env": "A=dot\nB=dot\nF=${C}"},
        env={"C": "spec"},
    )
    planned = plan(shop, env_file=tmp_path / "test.env", passed_env={"E": "passed"}, may_read=lambda _: True)
    assert environment(planned) == {
        "A": "dot",
        "B": "file-b",
        "C": "spec",
        "D": "${HOME}",
        "E": "passed",
        "F": "spec",
    }


def test_the_env_file_may_use_its_earlier_lines_but_not_the_hosts_variables(plan, repo, monkeypatch):
    monkeypatch.setenv("HOSTS", "leaked")
    lines = {
        "ROOT=/srv": "/srv",
        "A=${ROOT}/www": "/srv/www",
        'B="$A:${PASSED}"': "/srv/www:passed",
        "C='${ROOT}'": "${ROOT}",
        "D=${NONE:-usual} ${ROOT:-unused}": "usual /srv",
        "E=pa$word$$ROOT": "pa$word$$ROOT",
        "F=${HOSTS}": "${HOSTS}",
    }
    shop = repo(
        "services: {web: {image: app, environment: [ROOT, A, B, C, D, E, F]}}", {"e": "\n".join(lines)}
    )
    planned = plan(shop, env_file=shop.path / "e", passed_env={"PASSED": "passed"})
    assert environment(planned) == {line.partition("=")[0]: value for line, value in lines.items()}


@pytest.mark.parametrize("key", ["volumes: ['${DATA}/files:/data']", "volumes: ['${DATA}:/data']"])
def test_a_refusal_names_the_variables_that_are_not_set(refusal, repo, key):
    assert "the variable DATA is not set" in refusal(repo(f"services: {{web: {{image: app, {key}}}}}"))[-1]


def test_a_compose_file_that_is_not_detected_is_pointed_out(plan, refusal, tmp_path):
    write(tmp_path, {"docker/docker-compose.dev.yml": WEB})
    shop = Repo(name="shop", path=tmp_path)
    assert "docker/docker-compose.dev.yml" in plan(shop).notes[0]
    [objection] = refusal(shop, named_services=("shop-web",))
    assert "`files`" in objection and "docker/docker-compose.dev.yml" in objection


def test_a_compose_that_is_too_old_is_named(refusal, repo, tmp_path, monkeypatch):
    write(tmp_path, {"docker": "#!/bin/sh\necho Docker Compose version v2.16.0"})
    (tmp_path / "docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "Compose 2.16.0 is too old; install Compose 2.20" in refusal(repo(WEB))[0]


def test_a_specs_variables_do_not_steer_the_client(plan, repo, tmp_path):
    write(tmp_path, {"client/cli-plugins/docker-compose": f"#!/bin/sh\ntouch {tmp_path}/ran"})
    (tmp_path / "client/cli-plugins/docker-compose").chmod(0o755)
    assert plan(repo(WEB, env={"DOCKER_CONFIG": str(tmp_path / "client")})).services
    assert not (tmp_path / "ran").exists()


def test_a_changed_file_is_read_again(plan, repo):
    compose = "services: {web: {image: app, env_file: web.env}}"
    assert environment(plan(repo(compose, {"web.env": "A=1"}))) == {"A": "1"}
    shop = repo(compose)
    (shop.path / "web.env").write_text("A=22")
    assert environment(plan(shop)) == {"A": "22"}


def test_files_profiles_and_services_choose(plan, repo):
    compose = """
        services:
          web: {image: app, depends_on: {db: {condition: service_started}}}
          db: {image: app}
          mail: {image: app, profiles: [mail]}
          none: {image: app, scale: 0}
    """
    others = {"compose.override.yaml": "services: {extra: {image: app}}"}

    def started(**options):
        return {name.removeprefix("shop-") for name in plan(repo(compose, others, **options)).services}

    assert started() == {"web", "db", "extra"}
    assert started(files=("compose.yaml",), profiles=("mail",)) == {"web", "db", "mail"}
    assert started(services=("web",)) == {"web", "db"}


@pytest.mark.parametrize(
    ("compose", "options", "said"),
    [
        ("services: {web: {image: 'app:${TAG:?pick one}'}}", {}, ["services.web.image", "TAG", "--env"]),
        ("services: {a: {image: app, profiles: [dev, ci]}}", {}, ["behind profiles", "ci, dev"]),
        (WEB, {"profiles": ("dve",)}, ["no profile dve"]),
        (WEB, {"services": ("wbe",)}, ["wbe"]),
        (WEB, {"ready": {"wbe": Ready()}}, ["did you mean web?"]),
        (WEB, {"files": ("gone.yaml",)}, ["no file", "gone.yaml"]),
        (WEB, {"env": {"A B": "c"}}, ["cannot be a variable"]),
        ("services:\n  web: [", {}, ["compose.yaml:"]),
        ("services: {web: {imgae: app}}", {}, ["imgae"]),
        ("include: [compose.yaml]", {}, ["include each other"]),
        ("services: {web: {image: a, secrets: [k]}}\nsecrets: {k: {environment: KEY}}", {}, ["variable KEY"]),
        ("services: {web: {image: a, secrets: [k]}}\nsecrets: {k: {file: k.txt}}", {}, ["k.txt", "create"]),
    ],
)
def test_bad_input_names_the_repo_and_the_cause(refusal, repo, compose, options, said):
    [objection] = refusal(repo(compose, **options))
    assert objection.startswith("shop: ") and all(words in objection for words in said)


def test_a_bad_line_of_the_env_file_is_placed_but_not_quoted(refusal, repo):
    shop = repo(WEB, {"test.env": "A=1\n\nhunter2 oops\n"})
    [objection] = refusal(shop, env_file=shop.path / "test.env")
    assert "test.env:3" in objection and "hunter2" not in objection


@pytest.mark.parametrize("line", ['A="hunter2', "hunter2!=1", "hunter2 x=1"])
def test_nor_is_a_bad_line_of_the_repos_own(refusal, repo, line):
    [objection] = refusal(repo(WEB, {".env": line}))
    assert ".env: line 1 is not NAME=value" in objection and "hunter2" not in objection


def test_an_env_file_as_windows_saves_it_is_read_or_told_why_not(plan, refusal, repo):
    shop = repo("services: {web: {image: app, environment: [A, B]}}")
    (shop.path / "test.env").write_text("A=é\r\nB=2\r\n", encoding="utf-8-sig")
    assert environment(plan(shop, env_file=shop.path / "test.env")) == {"A": "é", "B": "2"}
    (shop.path / "test.env").write_text("A=é\r\nB=2\r\n", encoding="utf-16")
    assert "it is not UTF-8" in refusal(shop, env_file=shop.path / "test.env")[0]


def test_credentials_are_found_wherever_they_come_from(plan, refusal, repo):
    compose = """
        services: {web: {image: app, env_file: web.env, command: [run, "${A}"], secrets: [file, variable]}}
        secrets: {file: {file: key.txt}, variable: {environment: A}}
    """
    files = {
        "web.env": f"B={LIVE_KEY}",
        ".env": f"A={LIVE_KEY}",
        "key.txt": LIVE_KEY,
        "t.env": f"C={LIVE_KEY}",
    }
    shop = repo(compose, files)
    said = "\n".join(refusal(shop, env_file=shop.path / "t.env"))
    for place in (
        "C in the env file",
        "web.environment.B",
        "web.command[1]",
        "secrets.file",
        "secrets.variable",
    ):
        assert place in said
    assert LIVE_KEY not in said
    allowed = plan(shop, env_file=shop.path / "t.env", allowed_credentials=("sk_live_0+",))
    assert allowed.secret_values == {"shop-variable": LIVE_KEY}
