"""From a spec's repos to one checked compose document. Starts nothing, and needs no engine."""

import difflib
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nyx_orch.backends.errors import BackendUnavailable
from nyx_orch.env_builder.compose import credentials, detect, policy
from nyx_orch.env_builder.compose.merge import merge
from nyx_orch.env_builder.compose.model import Json, Project, as_yaml, map_text, may_read, merged_name, texts
from nyx_orch.env_builder.compose.variables import read_env_file, unusable
from nyx_orch.env_builder.contract import EnvironmentRefused, Objection, Ready, Repo, StackRequest

_MAX_SCANNED_BYTES = 1024 * 1024
_HEADER = """\
# The merged environment. At the start, bind mounts are pointed at throwaway copies,
# and built images get tags of the run's own. Secret values are redacted here.
"""


@dataclass(frozen=True, kw_only=True)
class Member:
    """One service of the stack, and where it came from."""

    repo: Repo
    # Its name in its own compose file.
    own_name: str
    # From the spec, `ports` or `expose`. The image may know one where these do not.
    port: int | None
    # The tags that its repo's compose files build, and the service that builds each.
    built_tags: Mapping[str, str]

    @property
    def ready(self) -> Ready | None:
        return self.repo.ready.get(self.own_name)

    def __str__(self) -> str:
        return f"repo {self.repo.name}, service {self.own_name}"


@dataclass(frozen=True, kw_only=True)
class StackPlan:
    request: StackRequest = field(repr=False)
    document: Json = field(repr=False)
    members: Mapping[str, Member]
    # The content of each compose secret that comes from a variable.
    secret_values: Mapping[str, str] = field(repr=False)
    # The values of the env file.
    secrets: tuple[str, ...] = field(repr=False)
    notes: tuple[str, ...]

    @property
    def services(self) -> Mapping[str, int | None]:
        """Each `<repo>-<name>`, and its port if that is known without the engine."""
        return {name: member.port for name, member in self.members.items()}

    def render(self) -> str:
        """The super-compose, for people to read."""
        hidden = [*self.secrets, *self.request.passed_env.values()]
        document = {"name": "nyx-orch", "services": {}} | _redacted(self.document, hidden)
        return _HEADER + as_yaml(document)


def plan_stack(request: StackRequest) -> StackPlan:
    """Raises `EnvironmentRefused`, with every objection that can be known."""
    allowed = request.allowed_credentials
    objections = list(credentials.faulty_patterns(allowed))
    values: dict[str, str] = {}
    try:
        values = read_env_file(request)
    except EnvironmentRefused as refusal:
        raise EnvironmentRefused(objections + refusal.objections) from None
    places = ((f"{name} in the env file {request.env_file}", value) for name, value in values.items())
    objections += credentials.scan(None, places, allowed)

    notes: list[str] = []
    projects = _read_repos(request, values, objections, notes)
    for project in projects:
        objections += policy.review(project, request)
        objections += credentials.scan(project.repo.name, _resolved_values(project, request), allowed)
        objections += _unknown_services(project)
        notes += project.notes
    if objections:
        raise _refusal(objections, values.values())
    try:
        merged = merge(projects, host_access=request.allow_host_access)
    except EnvironmentRefused as refusal:
        raise _refusal(refusal.objections, values.values()) from None
    return StackPlan(
        request=request,
        document=merged.document,
        members={
            merged_name(project.repo.name, name): Member(
                repo=project.repo,
                own_name=name,
                port=project.repo.ports.get(name) or _declared_port(service),
                built_tags=merged.built_tags[project.repo.name],
            )
            for project in projects
            for name, service in project.section("services").items()
            if service.get("scale", (service.get("deploy") or {}).get("replicas")) != 0
        },
        secret_values={
            merged_name(project.repo.name, name): project.variables[secret["environment"]]
            for project in projects
            for name, secret in project.section("secrets").items()
            if "environment" in secret
        },
        secrets=tuple(dict.fromkeys(filter(None, values.values()))),
        notes=(*notes, *merged.notes),
    )


def _refusal(objections: Sequence[Objection], secrets: Collection[str]) -> EnvironmentRefused:
    """With no plan, nobody else learns of the env file's values, so they are taken out here."""

    def hide(text: str) -> str:
        return credentials.masked(credentials.without(text, secrets))

    return EnvironmentRefused([Objection(o.repo, hide(o.message), hide(o.mend)) for o in objections])


def _read_repos(
    request: StackRequest, values: Mapping[str, str], objections: list[Objection], notes: list[str]
) -> list[Project]:
    """The projects that can be read. Adds to the objections and notes."""
    jobs = []
    for repo in request.repos:
        variables = {**request.passed_env, **values, **repo.env}
        faults = list(unusable(repo.name, variables))
        files = _compose_files(repo, faults, notes)
        objections += faults
        if files and not faults:
            jobs.append((repo, files, variables))
    if not jobs:
        return []

    from concurrent.futures import ThreadPoolExecutor

    from nyx_orch.backends.docker.engine import find_engine
    from nyx_orch.env_builder.compose.normalise import normalise

    projects = []
    try:
        engine = find_engine()
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            for reading in [pool.submit(normalise, engine, request, *job) for job in jobs]:
                try:
                    projects.append(reading.result())
                except EnvironmentRefused as refusal:
                    objections += refusal.objections
    except BackendUnavailable as lack:
        repo, files, _ = jobs[0]
        objections.append(Objection(repo.name, f"cannot read {files[0].name}: {lack.reason}", lack.remedy))
    return projects


def _compose_files(repo: Repo, faults: list[Objection], notes: list[str]) -> list[Path]:
    root = Path(os.path.abspath(repo.path))
    if not os.path.isdir(root):
        faults.append(Objection(repo.name, f"{root} is not a folder", "check the repo's `path`"))
        return []
    if repo.files:
        files = [Path(os.path.normpath(root / name)) for name in repo.files]
        faults += [
            Objection(repo.name, f"there is no file {file}", "`files` are relative to the repo's `path`")
            for file in files
            if not os.path.isfile(file)
        ]
        return files
    if found := detect.candidates(root):
        first, *others = (str(file.relative_to(root)) for file in found)
        if others:
            notes.append(f"{repo.name}: using {first}, not {', '.join(others)}; `files` chooses another")
        return detect.with_override(found[0])
    if repo.profiles or repo.services or repo.ports or repo.ready:
        faults.append(Objection(repo.name, f"there is no compose file in {root}", "name it in `files`"))
    return []


def _resolved_values(project: Project, request: StackRequest) -> Iterator[tuple[str, str]]:
    yield from texts({key: value for key, value in project.document.items() if not key.startswith("x-")})
    for section in ("secrets", "configs"):
        for name, entry in project.section(section).items():
            yield f"{section}.{name}", project.variables.get(entry.get("environment", ""), "")
            file = entry.get("file", "")
            if os.path.isfile(file) and os.access(file, os.R_OK) and may_read(request, Path(file)):
                with open(file, "rb") as content:
                    yield f"{section}.{name}", content.read(_MAX_SCANNED_BYTES).decode(errors="replace")


def _unknown_services(project: Project) -> Iterator[Objection]:
    repo, known = project.repo, list(project.section("services"))
    for key, names in (("ports", repo.ports), ("ready", repo.ready)):
        for name in names:
            if name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                yield Objection(
                    repo.name,
                    f"`{key}` names {name}, which is not among the services that are started",
                    f"did you mean {close[0]}?" if close else f"choose from: {', '.join(known)}",
                )


def _declared_port(service: Json) -> int | None:
    """The first TCP port of `ports`, or else of `expose`."""
    published = [f"{port['target']}/{port.get('protocol', 'tcp')}" for port in service.get("ports") or ()]
    return first_tcp_port([*published, *map(str, service.get("expose") or ())])


def first_tcp_port(ports: Sequence[str]) -> int | None:
    """From the likes of `80`, `53/udp` and `8000-8010/tcp`."""
    for port in ports:
        numbers, _, protocol = port.partition("/")
        if protocol.lower() in ("", "tcp") and (first := numbers.partition("-")[0]).isdecimal():
            return int(first)
    return None


def _redacted(value: Json, hidden: Sequence[str]) -> Json:
    """Only free text is redacted, so that the result is still a valid compose file."""

    def hide(text: str) -> str:
        return text if text in ("CMD", "CMD-SHELL", "NONE") else credentials.without(text, hidden)

    free_text = ("environment", "command", "entrypoint", "test", "args", "labels", "content")
    result = {}
    for key, item in value.items():
        if key in (*free_text, "dockerfile_inline", "post_start", "pre_stop"):
            result[key] = map_text(item, hide)
        else:
            result[key] = _redacted(item, hidden) if isinstance(item, dict) else item
    return result
