"""Chains across compose stacks, through the real command and on the real engine."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from support.command import NYX_ORCH, ROOT, apply, nyx, write
from support.host import lacking
from support.images import python_image, redis_image, shell_image


def docker(*arguments):
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, timeout=60).stdout


class Desk:
    """A folder to work in. Its runs get a TMPDIR of their own, which tells their things from others'."""

    def __init__(self, root):
        self.folder, self.temporary = root / "work", root / "tmp"
        self.folder.mkdir()
        self.temporary.mkdir()
        self.env = {"TMPDIR": str(self.temporary)}
        self.images = [
            *("--env", f"PYTHON_IMAGE={python_image()}"),
            *("--env", f"REDIS_IMAGE={redis_image()}"),
            *("--env", f"SHELL_IMAGE={shell_image()}"),
        ]

    def write(self, files):
        write(self.folder, files)

    def nyx(self, *args, **env):
        return nyx(*args, cwd=self.folder, env=self.env | env)

    def apply(self, *args, **env):
        code, results = apply(*args, *self.images, cwd=self.folder, env=self.env | env)
        return code, {result["name"]: result for result in results}

    @contextmanager
    def running(self, *args):
        argv = [NYX_ORCH, *args, *self.images]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen(argv, cwd=self.folder, env=os.environ | self.env, **quiet) as process:
            try:
                yield process
            finally:
                process.terminate()

    def on_the_engine(self):
        listings = {("ps", "--all"): "Names", ("network", "ls"): "Name", ("volume", "ls"): "Name"}
        lines = [
            line.split("\t")
            for listing, name in listings.items()
            for line in docker(
                *listing, f'--format={{{{.{name}}}}}\t{{{{.Label "nyx-orch.owner"}}}}'
            ).splitlines()
        ]
        tags = docker("images", "--format={{.Repository}}:{{.Tag}}", "nyx-orch-build/*").split()
        for tag in tags + docker("images", "--quiet", "--filter=dangling=true").split():
            lines.append([tag, docker("inspect", "--format={{.Config.Labels}}", tag)])
        return sorted(name for name, owner in lines if f"{self.temporary}/" in owner)

    def left_behind(self):
        return self.on_the_engine() + [path.name for path in self.temporary.iterdir()]

    def container(self, service):
        """Once it runs."""
        deadline = time.monotonic() + 90
        while time.monotonic() < deadline:
            for name in self.on_the_engine():
                if name.endswith(f"-{service}-1") and docker("ps", "--quiet", f"--filter=name={name}"):
                    return name
            time.sleep(0.3)
        pytest.fail(f"{service} did not start")

    def content(self):
        files = (path for path in self.folder.rglob("*") if ".nyx-orch" not in path.parts)
        return {path: path.is_file() and path.read_bytes() for path in files}


@pytest.fixture
def desk(tmp_path):
    desk = Desk(tmp_path)
    yield desk
    if left := desk.left_behind():
        desk.nyx("env", "down", desk.folder)
        desk.nyx("clean")
    assert left == []


def test_the_example_is_fixed_with_scripts_on_docker_and_on_birdcage_both_at_once(desk):
    shutil.copytree(ROOT / "specs/two-repos", desk.folder, dirs_exist_ok=True)
    with open(desk.folder / "chain.yaml", "a") as chain_file:
        chain_file.write("replay: 0\n")
    before = desk.content()

    def on(backend):
        flags = ("--backend", backend, "--image", python_image(), "--allow-install", *desk.images)
        return desk.nyx("apply", ".", "--format", "json", *flags)

    with ThreadPoolExecutor() as pool:
        runs = dict(zip(("docker", "birdcage"), pool.map(on, ("docker", "birdcage")), strict=True))
    for backend, done in runs.items():
        [result] = json.loads(done.stdout)["results"]
        assert (result["verdict"], result["backend"]["name"]) == ("fixed", backend), result["message"]
        assert done.returncode == 0 and len(result["runs"]) == 4
        assert len(re.findall(r"(?<!still )building billing-api", done.stderr)) == 1
    assert desk.content() == before


def test_a_git_baseline_is_built_from_its_own_tree(desk):
    def commit(page):
        desk.write({"shop/www/private.txt": page})
        for arguments in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=t", "-c", "user.email=t@t", "commit", "-m."],
        ):
            subprocess.run(["git", *arguments], cwd=desk.folder / "shop", check=True, capture_output=True)

    desk.write({
        "shop/compose.yaml": "services: {web: {build: ., expose: [80], command: httpd -f -h /www}}",
        "shop/Dockerfile": f"FROM {shell_image()}\nCOPY www /www",
        "shop/www/public.txt": "hello",
        "chain.yaml": """
            apiVersion: nyx-orch/v1
            kind: Chain
            name: chain
            baseline: {git: {shop: HEAD~1}}
            environment: {repos: {shop: shop}, reuse: true}
            steps:
              - id: get
                http: {service: shop-web, path: "/{{ payload }}"}
                payload: private.txt
                control: public.txt
            oracle: {output_contains: a secret}
        """,
    })  # fmt: skip
    commit("a secret")
    commit("nothing")
    code, results = desk.apply("chain.yaml", "--allow-install")
    assert (code, results["chain"]["verdict"]) == (0, "fixed"), results["chain"]["message"]


def test_effects_in_a_container_and_a_local_service_beside_it(desk):
    desk.write({
        "site/compose.yaml": """
            services:
              web:
                image: $PYTHON_IMAGE
                command: python3 app.py
                working_dir: /app
                volumes: [".:/app"]
                environment: [NAMES_URL]
                expose: [8000]
        """,
        "site/app.py": """
            import os, urllib.request
            from http.server import BaseHTTPRequestHandler, HTTPServer

            class Handler(BaseHTTPRequestHandler):
                def do_POST(self):
                    body = self.rfile.read(int(self.headers["Content-Length"])).decode()
                    if body.startswith("http"):
                        urllib.request.urlopen(body)
                        open("fetched.flag", "w").write(open("fixture.txt").read())
                        print("fetched a link")
                    self.send_response(200)
                    self.end_headers()
                    self.wfile.write(urllib.request.urlopen(os.environ["NAMES_URL"] + "/name.txt").read())

            HTTPServer(("", 8000), Handler).serve_forever()
        """,
        "site/fetched.flag": "left over",
        "names/name.txt": "from the local service",
        "chain.yaml": """
            apiVersion: nyx-orch/v1
            kind: Chain
            name: chain
            expect: confirmed
            files: {fixture.txt: {template: "{{ canary }}"}}
            environment:
              repos:
                site: {path: site, env: {NAMES_URL: "{{ services.names.url }}"}}
              services:
                names: {command: "exec python3 -m http.server -b 127.0.0.1 $PORT", workspace: names}
            steps:
              - id: post
                http: {service: site-web, method: POST, path: /, body: "{{ payload }}"}
                payload: {template: "{{ callback_url }}"}
                control: plain
            control_shows: {output_contains: from the local service}
            oracle:
              callback: true
              log_contains: {service: site-web, text: fetched a link}
              sink_probe: {service: site-web, path: fetched.flag, contains: "{{ canary }}"}
        """,
    })  # fmt: skip
    before = desk.content()
    code, results = desk.apply("chain.yaml")
    assert (code, results["chain"]["verdict"]) == (0, "confirmed"), results["chain"]["message"]
    assert desk.content() == before


def chain(repo, name="chain", script="echo @PAYLOAD"):
    return (
        f"apiVersion: nyx-orch/v1\nkind: Chain\nname: {name}\nenvironment: {{repos: {{shop: {repo}}}}}\n"
        f"steps: [{{id: a, run: '{script}', payload: p, control: c, timeout: 2m}}]\n"
        "oracle: {output_contains: never}\n"
    )


def test_what_does_not_start_is_errored_with_its_cause(desk):
    web = "services: {web: {image: $SHELL_IMAGE, command: \"sh -c 'echo last words; %s'\", %s}}"
    desk.write({
        "loop/compose.yaml": web % ("exit 1", "restart: always"),
        "loop.yaml": chain("loop", "crash-loop"),
        "deaf/compose.yaml": web % ("sleep 600", "expose: [80]"),
        "deaf.yaml": chain("{path: deaf, ready: {web: {within: 1s}}}", "never-ready"),
        "build/compose.yaml": "services: {web: {build: {context: ., network: none}}}",
        "build/Dockerfile": f"FROM {shell_image()}\nRUN printf 'last %s\\n' words; false",
        "build.yaml": chain("build", "bad-build"),
    })  # fmt: skip
    code, results = desk.apply("loop.yaml", "deaf.yaml", "build.yaml", "--allow-install")
    assert code == 3
    for name, cause in {
        "crash-loop": "crash loop",
        "never-ready": "not ready",
        "bad-build": "build failed",
    }.items():
        assert (results[name]["verdict"], results[name]["reason"]) == ("errored", "environment_failed")
        assert all(
            words in results[name]["message"] for words in ("repo shop, service web", cause, "last words")
        )


def test_with_no_engine_a_chain_is_errored_but_render_and_clean_work(desk):
    desk.write({"shop/compose.yaml": "services: {db: {build: .}}", "chain.yaml": chain("shop")})
    none = {"DOCKER_HOST": f"unix://{desk.folder}/none.sock"}
    code, results = desk.apply("chain.yaml", **none)
    assert code == 3 and "repo shop, service db" in results["chain"]["message"]
    assert "engine does not answer" in results["chain"]["message"]
    assert desk.nyx("env", "up", "chain.yaml", **none).returncode == 3

    rendered = desk.nyx("env", "render", "chain.yaml", **none)
    listed = subprocess.check_output(
        ["docker", "compose", "-f-", "config", "--services"], input=rendered.stdout.encode()
    )
    assert listed == b"shop-db\n"

    desk.write({f"../tmp/nyx-orch-{kind}-dead/owner.lock": "" for kind in ("run", "env")})
    cleaned = desk.nyx("clean", PATH=str(desk.folder))
    assert cleaned.returncode == 0 and "nyx-orch-run-dead" in cleaned.stdout


@pytest.mark.parametrize(
    ("service", "said"),
    [
        ("{image: 'app:${TAG:?}'}", ["services.db.image", "TAG"]),
        ("{image: nyx-orch-test-absent}", ["service db", "nyx-orch-test-absent", "--allow-install"]),
        ("{build: .}", ["service db", "--allow-install"]),
        ("{image: app, privileged: true, volumes: ['/:/host']}", ["--allow-host-access", "--allow-path"]),
    ],
)
def test_what_is_refused_starts_nothing(desk, service, said):
    desk.write({"shop/compose.yaml": f"services: {{db: {service}}}", "chain.yaml": chain("shop")})
    done = desk.nyx("apply", "chain.yaml")
    assert done.returncode == 2 and all(words in done.stderr for words in ("chain.yaml:4", "shop", *said))


STATEFUL = """
    services:
      db: {image: $REDIS_IMAGE, volumes: ["data:/data", "/anonymous", ".:/repo"]}
    volumes: {data: }
"""


@pytest.mark.parametrize(
    ("how", "then"), [("SIGTERM", ()), ("SIGKILL", ("clean",)), ("SIGKILL", ("apply", "quick.yaml"))]
)
def test_a_signal_leaves_nothing_that_clean_or_the_next_run_does_not_get(desk, how, then):
    desk.write({"quick.yaml": chain("shop") + "expect: not_confirmed\n"})
    desk.write({"shop/compose.yaml": STATEFUL, "chain.yaml": chain("shop", script="sleep 20; echo @PAYLOAD")})
    before = desk.content()
    with desk.running("apply", "chain.yaml") as run:
        db = desk.container("shop-db")
        docker("exec", db, "touch", "/repo/written")
        volumes = docker("inspect", "--format={{range .Mounts}}{{.Name}} {{end}}", db).split()
        assert desk.nyx("clean").returncode == 0
        assert db in desk.on_the_engine() or run.poll() is not None
        run.send_signal(signal.Signals[how])
        assert run.wait(60) == {"SIGTERM": 143, "SIGKILL": -9}[how]
    if then:
        assert desk.nyx(*then, *desk.images if "apply" in then else ()).returncode == 0
    assert len(volumes) == 2 and not set(volumes) & set(docker("volume", "ls", "--quiet").split())
    assert desk.on_the_engine() == [] and desk.content() == before
    if "apply" in then:
        desk.nyx("clean")


@pytest.mark.parametrize("how", ["SIGTERM", "SIGKILL"])
def test_a_signal_during_a_build_leaves_no_nameless_image(desk, how):
    mark = f"mark-{desk.folder.stat().st_ino}"
    desk.write({
        "shop/compose.yaml": "services: {web: {build: {context: ., network: none}}}",
        "shop/Dockerfile": f"FROM {shell_image()}\nENV MARK={mark}\nRUN sleep 60; : {mark}",
        "chain.yaml": chain("shop"),
    })  # fmt: skip

    def marked():
        images = docker("images", "--all", "--quiet", "--filter=dangling=true").split()
        return [image for image in images if mark in docker("inspect", image)]

    def is_building():
        return subprocess.run(["pgrep", "-f", mark], capture_output=True).returncode == 0

    with desk.running("apply", "chain.yaml", "--allow-install") as run:
        while not is_building():
            assert run.poll() is None
            time.sleep(0.2)
        run.send_signal(signal.Signals[how])
        run.wait(60)
    if how == "SIGKILL":
        while is_building() or mark in docker("ps", "--all", "--no-trunc"):
            time.sleep(0.2)
        assert desk.nyx("clean").returncode == 0
    assert marked() == []


def test_a_kept_environment_answers_its_owner_only(desk):
    if os.geteuid():
        lacking("only root can act as another user")
    desk.write({
        "shop/compose.yaml": """
            services:
              front: {image: $REDIS_IMAGE, networks: [front]}
              back: {image: $REDIS_IMAGE, networks: [back]}
            networks: {front: , back: }
        """,
        "chain.yaml": chain("shop"),
    })  # fmt: skip
    ports = re.findall(r"127.0.0.1:(\d+)", desk.nyx("env", "up", "chain.yaml", *desk.images).stdout)

    def answers(user):
        calls = (["redis-cli", "-p", port, "ping"] for port in ports)
        return [subprocess.run(call, capture_output=True, user=user, cwd="/").stdout for call in calls]

    assert answers(0) == [b"PONG\n"] * 2
    assert answers(65534) == [b""] * 2
    assert desk.nyx("env", "down", "chain.yaml").returncode == 0
    assert answers(0) == [b""] * 2


def test_a_kept_environment_outlives_clean_and_goes_with_down(desk):
    desk.write({
        "shop/compose.yaml": """
            services:
              web: {build: ., expose: [80], environment: [PASSWORD], volumes: ["data:/data"]}
            volumes: {data: }
        """,
        "shop/Dockerfile": f"""
            FROM {shell_image()}
            CMD echo up $PASSWORD | tee /data/index.html; httpd -f -h /data
        """,
        "chain.yaml": chain("shop"),
    })  # fmt: skip
    flags = ("--allow-install", "--env", "PASSWORD=hunter22")
    first = desk.nyx("env", "up", "chain.yaml", *flags)
    assert first.returncode == 0, first.stderr
    assert desk.nyx("clean").returncode == 0

    address = re.search(
        r"shop-web +running +(127.0.0.1:\d+)", desk.nyx("env", "status", "chain.yaml").stdout
    )[1]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/") as answer:
        assert answer.read() == b"up hunter22\n"
    assert desk.nyx("env", "logs", "chain.yaml", "shop-web").stdout == "shop-web | up [redacted]\n"
    assert "did you mean" in desk.nyx("env", "logs", "chain.yaml", "shop-wbe").stderr

    # The next one that is kept for this chain takes its place.
    second = desk.nyx("apply", "chain.yaml", "--keep-env", *flags)
    [project] = re.findall(r"env down (nyx-\w+)", second.stderr)
    assert {name[: len(project)] for name in desk.on_the_engine()} == {
        project,
        "nyx-orch-bui",
        "nyx-orch-sid",
    }
    assert desk.nyx("env", "down", project).stdout == f"removed {project} (chain)\n"
    assert desk.nyx("env", "status", "chain.yaml").stdout.startswith("no environment is kept")
