"""The services and repos of a chain, and the names by which the rest of the spec may call them."""

import graphlib
import re
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from nyx_orch.env_builder.contract import Ready, Repo, port_variable, url_variable
from nyx_orch.orchestrator.conditions.text import read_regex
from nyx_orch.orchestrator.languages.read import read_code, read_requirements, read_runtime
from nyx_orch.orchestrator.languages.table import LANGUAGES
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.values import read_variables, read_word
from nyx_orch.orchestrator.spec.model import DEFAULT_PYTHON, EnvironmentSpec, RepoSpec, Runtime, ServiceSpec
from nyx_orch.orchestrator.spec.parse.document import Origin
from nyx_orch.orchestrator.spec.problems import shortened, suggest
from nyx_orch.orchestrator.spec.templates.deferred import Deferred
from nyx_orch.orchestrator.spec.templates.rendering import Names

_MADE_UP_ADDRESS = {"url": "http://127.0.0.1:49152", "host": "127.0.0.1", "port": 49152, "ports": {}}


class ServiceNames(Struct):
    # Each with the names of its further ports.
    local: Mapping[str, tuple[str, ...]] = {}
    repos: tuple[str, ...] = ()
    # Names that look like a repo's, each with a place that uses it.
    of_compose: dict[str, Origin] = {}
    # What templates see as `services` while the spec is read. It grows as compose services are named.
    addresses: dict[str, Names] = {}
    # It stands for the place of a name that only a template uses.
    declaration: Origin | None = None
    jobs: tuple[str, ...] = ()

    @classmethod
    def declared_in(cls, spec: Field) -> "ServiceNames":
        def keys(section: str) -> tuple[str, ...]:
            return spec.get("environment", lambda env: env.get(section, lambda f: tuple(f.value), ()), ())

        def of_service(name: str, key: str) -> Any:
            return spec.attempt(lambda: spec["environment"]["services"][name][key].value, ())

        local = {name: tuple(map(str, of_service(name, "ports"))) for name in keys("services")}
        addresses: dict[str, Names] = {
            name: _MADE_UP_ADDRESS | {"ports": dict.fromkeys(ports, 49152)} for name, ports in local.items()
        }
        declaration = Origin(spec.reading.document, ("environment", "repos"))
        jobs = tuple(name for name in local if of_service(name, "job"))
        return cls(local, keys("repos"), {}, addresses, declaration, jobs)

    def note(self, name: str, origin: Origin | None = None) -> bool:
        """Whether it could be a service of a repo. If so, it is one from now on."""
        could_be = name not in self.local and any(name.startswith(f"{repo}-") for repo in self.repos)
        if could_be and self.declaration:
            self.of_compose.setdefault(name, origin or self.declaration)
            self.addresses.setdefault(name, dict(_MADE_UP_ADDRESS))
        return could_be

    def read(self, name_field: Field) -> str:
        name = name_field.fixed_text()
        origin = Origin(name_field.reading.document, name_field.path)
        if not self.note(name, origin) and name not in self.local:
            known = [*self.local, *(f"{repo}-{name}" for repo in self.repos)]
            hint = suggest(name, known) or "declare it under `environment` in a Chain"
            raise name_field.error(f"no service `{shortened(name)}` is declared", hint)
        return name

    def read_running(self, name_field: Field) -> str:
        """For a step that goes to it."""
        if (name := self.read(name_field)) in self.jobs:
            raise name_field.error(f"`{name}` is a job, so it has ended before any step", "name another")
        return name


def read_environment(field: Field, workspace: Path, names: Names, declared: ServiceNames) -> EnvironmentSpec:
    def read_services(services: Field) -> tuple[ServiceSpec, ...]:
        found = tuple(services.mapped(lambda one: _read_service(one, workspace, names, declared)).values())
        _check_together(services, found)
        return found

    return EnvironmentSpec(
        services=field.get("services", read_services, ()),
        repos=field.get(
            "repos", lambda repos: tuple(repos.mapped(lambda one: _read_repo(one, names)).values()), ()
        ),
        env_file=field.get("env_file", Field.host_file, None),
        pull=field.get("pull", lambda pull: pull.value, "missing"),
        allowed_credentials=field.get("allow_credentials", lambda patterns: patterns.each(read_regex), ()),
        reuse=field.get("reuse", Field.flag, False),
        share=field.get("share", Field.flag, None),
    )


def _read_service(field: Field, workspace: Path, names: Names, declared: ServiceNames) -> ServiceSpec:
    tls, job = field.get("tls", Field.flag, False), field.get("job", Field.flag, False)
    if job and field.get("ready", lambda ready: ready.value.keys() - {"within"}, None):
        field["ready"].report("a job is ready when it has exited 0", "keep only `within`")
    return ServiceSpec(
        name=str(field.path[-1]),
        workspace=field.get("workspace", Field.host_folder, workspace),
        env=field.get("env", lambda env: env.deferred(read_variables, names), Deferred({})),
        ready=field.get(
            "ready", lambda ready: ready.deferred(partial(_read_ready, tls=tls), names), Deferred(Ready())
        ),
        runtime=field.get("runtime", _read_service_runtime, DEFAULT_PYTHON),
        requirements=field.get("requirements", read_requirements, ()),
        tls=tls,
        depends_on=field.get("depends_on", lambda others: others.each(declared.read), ()),
        not_root="user" in field,
        ports=field.get("ports", _read_ports, ()),
        job=job,
        prepare=field.get("prepare", lambda prepare: prepare.deferred(_read_command, names), None),
        command=field["command"].deferred(_read_command, names),
    )


def _read_ports(field: Field) -> tuple[str, ...]:
    ports = field.each(Field.as_typed)
    for position, variable in enumerate(variables := [port_variable(port) for port in ports]):
        if variable in variables[:position]:
            raise field[position].error(f"this and an earlier port would both be {variable}", "rename one")
    return ports


def _read_service_runtime(field: Field) -> Runtime:
    if "/" not in field.fixed_text():
        raise field.error(
            "a service's `runtime` is a path", "write one like .venv/bin/python, or name it in `command`"
        )
    return read_runtime(field)


def _read_command(field: Field) -> tuple[str, ...]:
    if isinstance(field.value, list):
        return field.each(read_word)
    return "sh", "-ec", read_code(field, LANGUAGES["sh"])


def _read_ready(field: Field, tls: bool = False) -> Ready:
    path = field.get("http", Field.marker, None)
    if path is not None and not re.fullmatch(r"/[!-~]*", path):
        raise field["http"].error("this is not a path", "write one like /health")
    return Ready(
        http=path,
        log=field.get("log", Field.marker, None),
        tls=field.get("tls", Field.flag, tls),
        within=field.get("within", Field.duration, Ready().within),
    )


def _check_together(field: Field, services: tuple[ServiceSpec, ...]) -> None:
    variables: dict[str, str] = {}
    for service in services:
        other = variables.setdefault(variable := url_variable(service.name), service.name)
        if other != service.name:
            raise field[service.name].error(f"this and `{other}` would both be {variable}", "rename one")
    try:
        graphlib.TopologicalSorter({service.name: service.depends_on for service in services}).prepare()
    except graphlib.CycleError as cycle:
        circle = " -> ".join(cycle.args[1])
        raise field.error(
            f"these services wait for each other: {circle}", "remove one `depends_on`"
        ) from None
    _check_prepare(field, EnvironmentSpec(services=services))


def _check_prepare(field: Field, environment: EnvironmentSpec) -> None:
    local = {service.name for service in environment.services}
    for service in environment.services:
        parts = {"prepare": service.prepare}
        if service.name in environment.up_for_prepare:
            parts["command"] = service.command
        for key, part in parts.items():
            if part and (used := sorted(part.uses - {"services"})):
                field[service.name][key].report(
                    f"this runs for `prepare`, before any pass has a `{used[0]}`",
                    "hand it over in `env` or a fixture, or use it in a service with `job: true`",
                )
        if service.prepare and (composed := sorted(environment.needed_by([service.name]) - local)):
            field[service.name]["prepare"].report(
                f"what this leaves in the container of `{composed[0]}` could not be kept",
                "make it a service with `job: true`, which runs for each pass",
            )


def _read_repo(field: Field, names: Names) -> RepoSpec:
    name = str(field.path[-1])
    if not isinstance(field.value, dict):
        return RepoSpec(Repo(name=name, path=field.host_folder()), Deferred({}))

    def texts(key: str) -> tuple[str, ...]:
        return field.get(key, lambda entries: entries.each(Field.fixed_text), ())

    repo = Repo(
        name=name,
        files=texts("files"),
        profiles=texts("profiles"),
        services=texts("services"),
        ports=field.get("ports", lambda ports: ports.mapped(Field.port), {}),
        ready=field.get("ready", lambda ready: ready.mapped(_read_ready), {}),
        path=field["path"].host_folder(),
    )
    return RepoSpec(repo, field.get("env", lambda env: env.deferred(read_variables, names), Deferred({})))
