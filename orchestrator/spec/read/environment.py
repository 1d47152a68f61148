"""The services and repos of a chain, and the names by which the rest of the spec may call them."""

import graphlib
import re
from functools import partial
from pathlib import Path

from msgspec import Struct

from nyx_orch.env_builder.contract import Ready, Repo, url_variable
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

_MADE_UP_ADDRESS = {"url": "http://127.0.0.1:49152", "host": "127.0.0.1", "port": 49152}


class ServiceNames(Struct):
    local: tuple[str, ...] = ()
    repos: tuple[str, ...] = ()
    # Names that look like a repo's, each with a place that uses it.
    of_compose: dict[str, Origin] = {}
    # What templates see as `services` while the spec is read. It grows as compose services are named.
    addresses: dict[str, Names] = {}
    # It stands for the place of a name that only a template uses.
    declaration: Origin | None = None

    @classmethod
    def declared_in(cls, spec: Field) -> "ServiceNames":
        def keys(section: str) -> tuple[str, ...]:
            return spec.get("environment", lambda env: env.get(section, lambda f: tuple(f.value), ()), ())

        local = keys("services")
        addresses: dict[str, Names] = {name: dict(_MADE_UP_ADDRESS) for name in local}
        return cls(
            local, keys("repos"), {}, addresses, Origin(spec.reading.document, ("environment", "repos"))
        )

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
    )


def _read_service(field: Field, workspace: Path, names: Names, declared: ServiceNames) -> ServiceSpec:
    tls = field.get("tls", Field.flag, False)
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
        command=field["command"].deferred(_read_command, names),
    )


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
