"""One life of a planned stack: up, ready, and down again."""

import copy
import os
import secrets
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from nyx_orch.backends.docker import ownership
from nyx_orch.backends.docker.engine import Engine
from nyx_orch.backends.docker.images import Image
from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.host.folders import OWNER_LOCK
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.compose.engine import leftovers, sealed_networks
from nyx_orch.env_builder.compose.images.provider import Images
from nyx_orch.env_builder.compose.model import Json, as_yaml
from nyx_orch.env_builder.compose.plan import mounts
from nyx_orch.env_builder.compose.plan.stack_plan import StackPlan, first_tcp_port
from nyx_orch.env_builder.compose.run import kept_stacks
from nyx_orch.env_builder.compose.run.service import ComposeService, LiveStack
from nyx_orch.env_builder.compose.run.startup import Startup
from nyx_orch.env_builder.compose.run.wiring import Wiring
from nyx_orch.env_builder.compose.withheld import withheld_hint
from nyx_orch.env_builder.contract import EnvironmentFailed, Service

# The engine may finish making something for a client that was killed.
_LATECOMERS = 0.7


class Stack:
    def __init__(self, plan: StackPlan, images: Images, cancel: threading.Event) -> None:
        self._plan = plan
        self._images = images
        self._cancel = cancel
        self._project = f"nyx-{secrets.token_hex(4)}"
        # Ends Compose and the readiness probes.
        self._stop = threading.Event()
        self._lock = threading.Lock()
        # Its folder, and the lock on that.
        self._home: tuple[Path, int] | None = None
        self._site: LiveStack | None = None
        self._compose_up: Future[None] | None = None
        self._services: dict[str, ComposeService] = {}

    def up(
        self, reach_ports: Sequence[int], files: Mapping[str, bytes], hide: Mapping[str, Sequence[str]]
    ) -> Mapping[str, Service]:
        """Return once every service is ready. Raises `EnvironmentFailed`; `down` is due either way.

        Each container reaches `reach_ports` of the host's loopback at its own 127.0.0.1. `files` are
        laid into each repo's copy, and the paths that `hide` lists for a service are taken out of it.
        """
        if not self._plan.members:
            return {}
        try:
            with self._lock:
                self._start(reach_ports, files, hide)
        except EnvironmentFailed as failure:
            # A build gives its own hint.
            if self._site and self._plan.withheld:
                raise EnvironmentFailed(f"{failure}\n{withheld_hint(self._plan.withheld)}") from None
            raise
        except SandboxError as error:
            raise EnvironmentFailed(f"the compose services did not start: {error}") from None
        except OSError as error:
            raise EnvironmentFailed(f"cannot prepare the compose services: {error}") from None
        finally:
            self._stop.set()
        return dict(self._services)

    def down(self) -> None:
        """Idempotent. What cannot be removed is reported, and left for `nyx-orch clean`."""
        with self._lock:
            if self._home is None:
                return
            (folder, lock), self._home = self._home, None
            engine = self._images.engine(self._plan).uncancellable()
            try:
                self._remove_containers(engine)
                leftovers.remove_stack(engine, folder)
            except SandboxError as error:
                self._images.progress(f"part of the environment is left, for `nyx-orch clean`: {error}")
            finally:
                os.close(lock)

    def keep(self, chain: str, spec: Path | None) -> kept_stacks.Kept | None:
        """In place of `down`: leave it running, for `nyx-orch env` to find. None if nothing was started."""
        with self._lock:
            if self._home is None or self._site is None or self._compose_up is None:
                return None
            (folder, lock), site = self._home, self._site
            self._compose_up.exception()
            site.wiring.close()
            site.engine = site.engine.uncancellable()
            ports = {name: service.port for name, service in self._services.items()}
            try:
                record = kept_stacks.record(site, folder, chain, spec, ports)
            except SandboxError as error:
                raise EnvironmentFailed(f"cannot keep the environment: {error}") from None
            (folder / OWNER_LOCK).unlink()
            os.close(lock)
            self._home = None
            return record

    def _start(
        self, reach_ports: Sequence[int], files: Mapping[str, bytes], hide: Mapping[str, Sequence[str]]
    ) -> None:
        plan = self._plan
        engine = replace(self._images.engine(plan), cancel=self._cancel)
        images = self._images.provide(plan)
        tunnels = self._images.tunnels(plan)
        folder, _ = self._home = leftovers.new_folder()
        labels = ownership.labels(folder)
        document = self._launch_document(images, labels)
        mounts.redirect_files(plan, document, folder)
        mounts.redirect_binds(plan, document, leftovers.mounts_of(folder), files)
        for name, network in plan.document.get("networks", {}).items():
            sealed_networks.create(engine, document["networks"][name]["name"], network, labels)

        wiring = Wiring(tunnels, document, labels, reach_ports)
        site = self._site = LiveStack(engine, plan, self._project, wiring)
        for name, member in plan.members.items():
            service = document["services"][name]
            working_folder = service.get("working_dir") or images[name].working_folder
            mounts.hide(service, leftovers.mounts_of(folder), working_folder, hide.get(name, ()))
            port = member.port or first_tcp_port(images[name].ports)
            self._services[name] = ComposeService(site, name, port, working_folder)
        file = folder / "compose.yaml"
        file.write_text(as_yaml(document), encoding="utf-8")
        startup = Startup(site, self._services, self._stop)
        runner = ThreadPoolExecutor(1, thread_name_prefix="compose-up")
        self._compose_up = runner.submit(
            _compose_up, replace(engine, cancel=self._stop), file, startup.deadline
        )
        runner.shutdown(wait=False)
        # Containers get their way to `reach_ports` as they are seen, so then it pays to look often.
        startup.watch(self._compose_up, interval=0.25 if reach_ports else 1.0)

    def _launch_document(self, images: Mapping[str, Image], labels: Mapping[str, str]) -> Json:
        document: Json = {"name": self._project} | copy.deepcopy(self._plan.document)
        for name, service in document["services"].items():
            service.pop("build", None)
            if name in images:
                service["image"] = images[name].name
            # Python holds back what it prints into a pipe, and conditions read the log.
            service["environment"] = {"PYTHONUNBUFFERED": "1"} | service.get("environment", {})
            service["labels"] = service.get("labels", {}) | labels
        for name, volume in document.get("volumes", {}).items():
            volume.update(name=f"{self._project}_{name}", labels=dict(labels))
        for name in document.get("networks", {}):
            document["networks"][name] = {"name": f"{self._project}_{name}", "external": True}
        return document

    def _remove_containers(self, engine: Engine) -> None:
        """The quick way, side by side. The sweep by label that follows gets whatever this misses."""
        site = self._site
        if site is None:
            return
        if self._compose_up and self._compose_up.exception() and not site.complete:
            time.sleep(_LATECOMERS)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(site.wiring.close)
            if ids := [container.id for group in site.containers.values() for container in group]:
                engine.tidy("rm", "--force", "--volumes", *ids)


def _compose_up(engine: Engine, file: Path, within: float) -> None:
    with engine.whales("starting the services", within, compose_files=[file]) as docker:
        docker.compose.up(detach=True, no_build=True, pull="never", quiet=True)
