"""Stacks on the real engine."""

import ipaddress
import json
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from nyx_orch.backends.values import replace
from nyx_orch.env_builder.compose.images.provider import Images
from nyx_orch.env_builder.compose.run import startup
from nyx_orch.env_builder.compose.run.stack import Stack
from nyx_orch.env_builder.contract import EnvironmentFailed, EnvironmentRefused, Ready
from support.images import redis_image, shell_image


def docker(*arguments):
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, timeout=60).stdout.strip()


class Run:
    """What a run holds: one `Images`, and its stacks."""

    def __init__(self, plan):
        self._plan = plan
        self._image_names = {"SHELL_IMAGE": shell_image(), "REDIS": redis_image()}
        self.cancel = threading.Event()
        self.progress = []
        self.images = Images(self.progress.append, self.cancel)
        self.stacks = []

    def plan(self, *repos, **options):
        return self._plan(*repos, passed_env=self._image_names, **options)

    def up(self, *repos, reach_ports=(), files=None, hide=None, **options):
        self.stacks.append(Stack(self.plan(*repos, **options), self.images, self.cancel))
        return self.stacks[-1].up(reach_ports, files or {}, hide or {})

    def failure(self, *repos, **options):
        with pytest.raises(EnvironmentFailed) as caught:
            self.up(*repos, **options)
        return str(caught.value)

    @property
    def project(self):
        return self.stacks[-1]._project

    def inside(self, service, script):
        return docker("exec", f"{self.project}-{service}-1", "sh", "-c", script)


@pytest.fixture
def run(plan):
    run = Run(plan)
    yield run
    for stack in run.stacks:
        home = stack._home
        stack.down()
        stack.down()
        if home:
            assert not home[0].exists()
            for listing in (["ps", "--all"], ["network", "ls"], ["volume", "ls"]):
                assert docker(*listing, "--quiet", f"--filter=label=nyx-orch.owner={home[0]}") == ""
    tags = list(run.images._tags)
    run.images.close()
    assert [tag for tag in tags if docker("images", "--quiet", tag)] == []


def ask(service, request):
    with service.dial(service.port) as connection:
        connection.sendall(request)
        return connection.recv(1000)


def eventually(look):
    deadline = time.monotonic() + 30
    while not (seen := look()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return seen


def test_each_repo_has_its_own_db_and_reaches_the_others_by_its_new_name(run, repo):
    compose = """
        services:
          db: {image: $REDIS, hostname: db, container_name: the-db}
          seed: {image: $REDIS, command: 'sh -c "until redis-cli -h db set owner $WHO; do sleep 0.1; done"'}
          web:
            image: $REDIS
            links: ["db:linked"]
            depends_on: {seed: {condition: service_completed_successfully}}
    """
    services = run.up(*(repo(compose, name=name, env={"WHO": name}) for name in ("shop", "billing")))
    assert ask(services["billing-db"], b"GET owner\r\n") == b"$7\r\nbilling\r\n"
    script = "for host in db db db the-db linked billing-db; do redis-cli -h $host get owner; done"
    assert run.inside("shop-web", script).split() == ["shop"] * 5 + ["billing"]
    assert [service.death() for service in services.values()] == [None] * 6


def test_a_stack_reaches_its_own_ports_and_nothing_else_of_the_host(run, repo):
    with socket.create_server(("127.0.0.1", 0)) as ours, socket.create_server(("127.0.0.1", 0)) as other:
        port, other_port = ours.getsockname()[1], other.getsockname()[1]
        compose = "services: {db: {image: $REDIS}, alone: {image: $REDIS, network_mode: none}}"
        services = run.up(repo(compose), reach_ports=[port])
        for name in ("shop-db", "shop-alone"):
            assert ask(services[name], b"PING\r\n") == b"+PONG\r\n"
            run.inside(
                name, f"for to in {other_port} {port}; do echo {name} | timeout 1 nc 127.0.0.1 $to; done"
            )
            ours.settimeout(10)
            with ours.accept()[0] as connection:
                assert connection.recv(100) == f"{name}\n".encode()
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
    # A request is not local to the service, which might trust it for that.
    assert b" addr=127." not in ask(services["shop-db"], b"CLIENT INFO\r\n")
    [network] = json.loads(docker("network", "inspect", f"{run.project}_shop-default"))
    assert network["Internal"]
    # The host has no address on it, so none of its listeners is there either.
    gateway = ipaddress.ip_network(network["IPAM"]["Config"][0]["Subnet"])[1]
    with socket.socket() as listener, pytest.raises(OSError, match="assign requested address"):
        listener.bind((str(gateway), 0))


def test_no_sysctl_gives_a_container_or_the_host_an_ipv6_address_on_the_network(run, repo):
    sysctls = "{net.ipv6.conf.all.disable_ipv6: '0', net.ipv6.conf.default.disable_ipv6: '0'}"
    run.up(repo(f"services: {{db: {{image: $REDIS, sysctls: {sysctls}}}}}"))
    assert [line.split()[-1] for line in run.inside("shop-db", "cat /proc/net/if_inet6").splitlines()] == [
        "lo"
    ]
    bridge = "br-" + docker("network", "inspect", "--format={{.Id}}", f"{run.project}_shop-default")[:12]
    listing = docker("run", "--rm", "--network=host", shell_image(), "ip", "address", "show", bridge)
    assert bridge in listing and "inet" not in listing


def test_services_that_their_file_keeps_apart_stay_apart_and_the_run_reaches_all(run, repo):
    compose = """
        services:
          web: {image: $REDIS, networks: [front]}
          api: {image: $REDIS, networks: [front, back]}
          admin: {image: $REDIS, networks: [back]}
        networks: {front: , back: }
    """
    services = run.up(repo(compose), repo("services: {db: {image: $REDIS}}", name="billing"))
    assert [ask(service, b"PING\r\n") for service in services.values()] == [b"+PONG\r\n"] * 4
    script = "for to in %s; do timeout 2 redis-cli -h $to ping > /dev/null && echo $to; done"
    assert run.inside("shop-web", script % "admin shop-admin api billing-db").split() == ["api", "billing-db"]
    assert run.inside("billing-db", script % "shop-web shop-admin").split() == ["shop-web", "shop-admin"]


def test_a_service_that_logs_ready_early_is_waited_for_until_it_listens(run, repo):
    compose = """
        services:
          db:
            image: $REDIS
            command: sh -c 'echo up; sleep 3; redis-server --protected-mode no'
            expose: [6379]
    """
    assert ask(run.up(repo(compose, ready={"db": Ready(log="up")}))["shop-db"], b"PING\r\n") == b"+PONG\r\n"


def test_a_denial_past_the_kept_part_of_a_log_is_noted(run, repo, monkeypatch):
    monkeypatch.setattr("nyx_orch.env_builder.compose.engine.containers.MAX_LOG_BYTES", 1000)
    command = "sh -c 'seq 100000; echo Permission denied; echo short >&2'"
    stdout, stderr = run.up(repo(f'services: {{job: {{image: $SHELL_IMAGE, command: "{command}"}}}}'))[
        "shop-job"
    ].log()
    assert (stdout.truncated, stdout.errors_after_cut) == (True, ("EACCES",))
    assert (stderr.truncated, stderr.data) == (False, b"short\n")


def test_mounts_are_copies_with_fixtures_laid_in(run, repo):
    compose = """
        services:
          web:
            image: $SHELL_IMAGE
            command: httpd -f -p 80
            expose: [80]
            working_dir: /app
            volumes: [".:/app"]
            tmpfs: [/app/memory]
            secrets: [file, variable]
            configs: [inline]
          db: {image: $REDIS, user: nobody, volumes: ["./data:/shared", "./new:/new"], secrets: [variable]}
        secrets: {file: {file: key.txt}, variable: {environment: KEY}}
        configs: {inline: {content: "costs $$5\\n"}}
    """
    others = {"key.txt": "a key\n", "old.flag": "", "data/kept": "kept\n", ".git/config": ""}
    shop = repo(compose, others, env={"KEY": "$ecret\n"})
    before = sorted(shop.path.rglob("*"))
    web = run.up(shop, files={"data/laid": b"laid\n"}, hide={"shop-web": ["old.flag"]})["shop-web"]

    read = run.inside("shop-web", "cat /run/secrets/file /run/secrets/variable /inline; ls .git")
    assert read == "a key\n$ecret\ncosts $5"
    run.inside("shop-web", "echo made | tee data/made memory/made; ln -s key.txt link; rm compose.yaml")
    run.inside("shop-web", "ln -s /app/memory memory/here")
    assert web.peek("memory/here/made") is not None
    run.inside("shop-web", "ln -s ../memory data/up; ln -s /app/data/up far")
    assert web.peek("data/up/made").content.data == web.peek("far/made").content.data == b"made\n"
    assert run.inside("shop-db", "cat /shared/* /run/secrets/*").split() == ["kept", "laid", "made", "$ecret"]
    assert web.peek("data/made").content.data == web.peek("memory/made").content.data == b"made\n"
    absent = ["old.flag", "link", "data", "key.txt/below", "memory/none"]
    assert [web.peek(path) for path in absent] == [None] * len(absent)
    assert sorted(shop.path.rglob("*")) == before

    # No mount's source is within a container's reach, where it could be swapped for a link.
    names = [f"{run.project}-shop-{name}-1" for name in ("web", "db")]
    sources = {mount["Source"] for each in json.loads(docker("inspect", *names)) for mount in each["Mounts"]}
    assert not any(one.startswith(f"{other}/") for one in sources for other in sources if other)


def test_logs_grow_and_deaths_are_seen(run, repo):
    until_told = (
        "sh -c 'echo out; echo err >&2; until [ -e /go ]; do sleep 0.1; done; echo more; rm /go; exit %d'"
    )
    compose = f"""
        services:
          crashes: {{image: $SHELL_IMAGE, command: "{until_told % 3}"}}
          restarts: {{image: $SHELL_IMAGE, command: "{until_told % 3}", restart: always}}
          finishes: {{image: $SHELL_IMAGE, command: "{until_told % 0}"}}
    """
    services = run.up(repo(compose, ready={"crashes": Ready(log="err")}))
    assert [stream.data for stream in services["shop-crashes"].log()] == [b"out\n", b"err\n"]
    for name in ("shop-finishes", "shop-crashes", "shop-restarts"):
        run.inside(name, "touch /go")
    assert eventually(services["shop-crashes"].death) == "exited with code 3"
    assert eventually(services["shop-restarts"].death) == "ended and was restarted"
    assert services["shop-finishes"].death() is None
    assert services["shop-crashes"].log()[0].data == b"out\nmore\n"


def test_replicas_are_one_service(run, repo):
    db = run.up(repo("services: {db: {image: $REDIS, deploy: {replicas: 2}}}"))["shop-db"]
    assert ask(db, b"PING\r\n") == b"+PONG\r\n"
    assert sum(b"Ready to accept" in stream.data for stream in db.log()) == 2
    docker("rm", "--force", "--volumes", f"{run.project}-shop-db-2")
    assert eventually(db.death) == "was removed from the engine"


def test_a_service_may_crash_until_its_database_is_up(run, repo):
    compose = """
        services:
          db: {image: $REDIS, command: "sh -c 'sleep 4; redis-server --protected-mode no'", expose: [6379]}
          web:
            image: $REDIS
            command: sh -c 'redis-cli -h db ping > /data/index.html && httpd -f -p 80'
            restart: on-failure
          worker: {image: $REDIS, command: sleep 600}
    """
    services = run.up(repo(compose, ports={"web": 80}, ready={"web": Ready(http="/", within=60)}))
    assert ask(services["shop-web"], b"GET / HTTP/1.0\r\n\r\n").startswith(b"HTTP/1.1 200")
    assert services["shop-web"].death() is None


BROKEN = {
    "exit": ("command: sh -c 'echo last words; exit 7'", None, "exited with code 7"),
    "crash loop": ("command: sh -c 'echo last words; exit 7'\n    restart: always", None, "crash loop"),
    "clean exit": ("command: echo last words\n    expose: [80]", None, "should listen on port 80"),
    "no such program": ("command: nonesuch", None, "nonesuch"),
    "unhealthy": (
        "command: sh -c 'echo last words; sleep 600'\n"
        "    healthcheck: {test: 'echo sick; false', interval: 200ms, retries: 1}",
        None,
        "unhealthy: its healthcheck said 'sick'",
    ),
    "loopback only": (
        "command: sh -c 'echo last words; httpd -f -p 127.0.0.1:80'\n    expose: [80]",
        Ready(within=2),
        "not ready within 2 s: still waiting for it to accept on port 80",
    ),
    "silent": ("command: sh -c 'echo last words; sleep 600'", Ready(log="up", within=2), "to log 'up'"),
}


@pytest.mark.parametrize(("lines", "ready", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_failure_names_the_repo_service_and_cause_with_the_last_lines(run, repo, lines, ready, cause):
    compose = f"services:\n  web:\n    image: $SHELL_IMAGE\n    {lines}"
    said = run.failure(repo(compose, ready={"web": ready} if ready else {}))
    assert said.startswith("repo shop, service web: ") and cause in said
    assert said.endswith("last words") == ("last words" in lines)


def test_a_failed_job_is_blamed_and_not_what_waits_for_it(run, repo):
    compose = """
        services:
          app: {image: $REDIS, depends_on: {migrate: {condition: service_completed_successfully}}}
          migrate: {image: $SHELL_IMAGE, command: "sh -c 'echo bad column; exit 1'"}
    """
    assert run.failure(repo(compose)) == (
        "repo shop, service migrate: exited with code 1. Its last lines:\n  bad column"
    )


def test_a_cancelled_start_ends_soon_and_leaves_nothing(run, repo):
    compose = """
        services:
          app: {image: $REDIS, depends_on: {job: {condition: service_completed_successfully}}}
          job: {image: $SHELL_IMAGE, command: sleep 600, volumes: ["data:/d"]}
        volumes: {data: }
    """
    with ThreadPoolExecutor() as pool:
        failure = pool.submit(run.failure, repo(compose))
        assert eventually(lambda: run.stacks and docker("ps", "-aq", f"--filter=name={run.project}"))
        run.cancel.set()
        assert "cancelled" in failure.result(startup.SERVICE_ALLOWANCE)


def test_an_image_is_built_once_for_each_content_under_a_tag_of_ours(run, repo, tmp_path):
    tag = f"nyx-orch-test-{tmp_path.stat().st_ino}"
    compose = f"""
        services:
          base: {{image: {tag}, build: ., command: 'true'}}
          job: {{image: {tag}, command: cat /version}}
          web: {{build: {{context: ., dockerfile_inline: "FROM {tag}\\nCMD cat /version"}}}}
    """
    shop = repo(compose, {"Dockerfile": f"FROM {shell_image()}\nCOPY version /", "version": "new\n"})
    with pytest.raises(EnvironmentRefused) as refusal:
        run.images.check(run.plan(shop))
    assert [objection.hint for objection in refusal.value.problems] == ["pass --allow-install"] * 2

    baseline = replace(shop, path=shutil.copytree(shop.path, tmp_path / "baseline"))
    (baseline.path / "version").write_text("old\n")
    again = replace(shop, path=shutil.copytree(baseline.path, tmp_path / "again"))
    run.images.provide(run.plan(again, allow_install=True))
    for tree, version in ((shop, b"new\n"), (baseline, b"old\n")):
        services = run.up(tree, allow_install=True)
        assert services["shop-job"].log()[0].data == services["shop-web"].log()[0].data == version
    with ThreadPoolExecutor() as pool:
        list(pool.map(run.images.provide, [run.plan(shop, allow_install=True)] * 3))
    assert sorted(line for line in run.progress if line.startswith("building")) == (
        ["building shop-base"] * 2 + ["building shop-web"] * 2
    )
    assert docker("images", "--quiet", tag) == ""


def test_the_ignore_file_beside_a_dockerfile_replaces_the_contexts(run, repo):
    files = {
        "Dockerfile": f"FROM {shell_image()}\nCOPY . /www",
        "Dockerfile.dockerignore": "[p]rivate\n*ockerfile*",
        ".dockerignore": "public",
        **dict.fromkeys(("private", "public"), ""),
    }
    services = run.up(repo("services: {job: {build: ., command: ls /www}}", files), allow_install=True)
    assert services["shop-job"].log()[0].data == b"compose.yaml\npublic\n"


def test_a_failed_build_shows_its_last_lines_and_beats_meanwhile(run, repo, monkeypatch, tmp_path):
    monkeypatch.setattr("nyx_orch.env_builder.compose.images.provider.HEARTBEAT", 0.2)
    mark = f"mark-{tmp_path.stat().st_ino}"
    dockerfile = f"FROM {shell_image()}\nRUN : {mark}; sleep 1; echo $((6*7)) errors; false"
    shop = repo("services: {web: {build: {context: ., network: none}}}", {"Dockerfile": dockerfile})
    said = run.failure(shop, allow_install=True)
    assert said.startswith("repo shop, service web: the build failed") and "42 errors" in said
    assert any(line.startswith("still building shop-web") for line in run.progress)
    assert mark not in docker("ps", "--all", "--no-trunc")


def test_a_missing_image_is_not_pulled_unasked(run, repo):
    shop = repo("services: {db: {image: nyx-orch-test-absent}}")
    with pytest.raises(EnvironmentRefused, match="service db needs the image nyx-orch-test-absent"):
        run.images.check(run.plan(shop))
    assert run.failure(shop, pull="never", allow_install=True).startswith(
        "repo shop, service db: the image nyx-orch-test-absent is not on this Docker engine"
    )


def test_a_failed_pull_names_the_service(run, repo):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        shop = repo(f"services: {{db: {{image: '127.0.0.1:{unused.getsockname()[1]}/db'}}}}")
        assert run.failure(shop, allow_install=True).startswith("repo shop, service db: pulling the image")


def test_with_no_engine_the_check_fails(run, repo, monkeypatch, tmp_path):
    planned = run.plan(repo("services: {db: {image: $REDIS}}"))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    with pytest.raises(EnvironmentFailed, match=r"repo shop, service db: .*engine does not answer"):
        run.images.check(planned)
