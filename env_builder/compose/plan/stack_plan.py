"""From a spec's repos to one checked compose document. Starts nothing, and needs no engine."""

import difflib
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nyx_orch.backends.errors import BackendUnavailable
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.compose import credentials, policy
from nyx_orch.env_builder.compose.load import detect
from nyx_orch.env_builder.compose.load.variables import env_files_at, mask_secrets, read_env_file, unusable
from nyx_orch.env_builder.compose.model import (
    Json,
    Project,
    as_yaml,
    build_contexts,
    map_text,
    may_read,
    merged_name,
    texts,
)
from nyx_orch.env_builder.compose.plan.merge import merge
from nyx_orch.env_builder.compose.withheld import env_files_beneath, is_withheld, withheld_hint
from nyx_orch.env_builder.contract import ComposeProblem, EnvironmentRefused, Ready, Repo, StackRequest

_MAX_SCANNED_BYTES = 1024 * 1024
_TEST_FORMS = ("CMD", "CMD-SHELL", "NONE")
# Their keys are the user's, and may be any of those below.
_FREE_MAPPINGS = ("environment", "args", "labels", "options", "driver_opts", "additional_contexts")
_NAMES_AND_WORDS = {
    *("source", "network_mode", "ipc", "pid", "links", "volumes_from"),
    *("type", "condition", "driver", "restart", "mode", "cgroup", "propagation", "order"),
    *("interval", "timeout", "start_period", "start_interval", "stop_grace_period"),
    *("mem_limit", "memory", "shm_size"),
}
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
    # The values of the spec's env file, and the secret ones of the repos' own.
    secrets: tuple[str, ...] = field(repr=False)
    notes: tuple[str, ...]
    # The env files that its services would have seen, if they were not withheld.
    withheld: tuple[Path, ...]

    @property
    def services(self) -> Mapping[str, int | None]:
        """Each `<repo>-<name>`, and its port if that is known without the engine."""
        return {name: member.port for name, member in self.members.items()}

    def render(self, redact: Callable[[str], str]) -> str:
        """The merged compose file, for people to read."""
        return _HEADER + as_yaml({"name": "nyx-orch", "services": {}} | _redacted(self.document, redact))


@dataclass
class _Findings:
    """What reading the repos brings to light."""

    problems: list[ComposeProblem]
    secrets: list[str]
    notes: list[str] = field(default_factory=list)
    # By repo: withheld env files, beside its compose file or in its mounts.
    withheld: dict[str, list[Path]] = field(default_factory=dict)

    def refusal(self) -> EnvironmentRefused:
        blamed = {each.repo for each in self.problems if not each.grant}
        hints = [withheld_hint(paths) for repo, paths in self.withheld.items() if repo in blamed and paths]
        problems = [
            replace(each, message=credentials.masked(each.message), hint=credentials.masked(each.hint))
            for each in self.problems
        ]
        problems[-1] = replace(problems[-1], hint=". ".join([problems[-1].hint, *hints]))
        return EnvironmentRefused(problems)


def plan_stack(request: StackRequest) -> StackPlan:
    """Raises `EnvironmentRefused`, with every objection that can be known."""
    allowed = request.allowed_credentials
    problems = list(credentials.faulty_patterns(allowed))
    try:
        values = read_env_file(request)
    except EnvironmentRefused as refusal:
        raise EnvironmentRefused(problems + refusal.problems) from None
    places = ((f"{name} in the env file {request.env_file}", value) for name, value in values.items())
    problems += credentials.scan(None, places, allowed)

    found = _Findings(problems, list(request.mask(values, True)))
    projects = _read_repos(request, values, found)
    for project in projects:
        _review(project, request, found)
    if found.problems:
        raise found.refusal()
    try:
        merged = merge(projects, host_access=request.allow_host_access)
    except EnvironmentRefused as refusal:
        found.problems += refusal.problems
        raise found.refusal() from None
    if undetected := list(_undetected(request, projects, merged.document, found.notes)):
        raise EnvironmentRefused(undetected)
    found.notes += (f"{repo}: {withheld_hint(paths)}" for repo, paths in found.withheld.items() if paths)
    in_builds = env_files_beneath(request, (place for each in projects for place in _contexts(each)))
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
        secrets=tuple(dict.fromkeys(filter(None, found.secrets))),
        notes=(*found.notes, *merged.notes),
        withheld=tuple(dict.fromkeys(itertools.chain(*found.withheld.values(), in_builds))),
    )


def _review(project: Project, request: StackRequest, found: _Findings) -> None:
    from nyx_orch.env_builder.compose.load.normalise import unset_variables

    name = project.repo.name
    problems = [
        *policy.review(project, request),
        *credentials.scan(name, _resolved_values(project, request), request.allowed_credentials),
        *_unknown_services(project),
    ]
    unset = unset_variables(name, project.unset)
    found.problems += [*problems, *unset] if problems else ()
    found.notes += (credentials.masked(f"{name}: {each.message}; {each.hint}") for each in unset)

    services = project.section("services").values()
    binds = [m["source"] for each in services for m in each.get("volumes") or () if m["type"] == "bind"]
    files = [each.get("file", "") for key in ("secrets", "configs") for each in project.section(key).values()]
    found.withheld[name] = sorted({*found.withheld.get(name, ()), *env_files_beneath(request, binds)})
    # A service may read the env files that it is handed, and log their values.
    handed = [Path(place) for place in (*binds, *files, *_contexts(project)) if os.path.isabs(place)]
    found.secrets += mask_secrets(request, itertools.chain(*map(env_files_at, handed)), {})


def _contexts(project: Project) -> list[str]:
    builds = [service["build"] for service in project.section("services").values() if service.get("build")]
    return [context for build in builds for context in build_contexts(build)]


def _undetected(
    request: StackRequest, projects: Sequence[Project], document: Json, notes: list[str]
) -> Iterator[ComposeProblem]:
    """A repo with no compose file is only a workspace, unless the spec expects a service of it."""
    missing = [name for name in request.named_services if name not in document.get("services", ())]
    for repo in request.repos:
        if any(project.repo.name == repo.name for project in projects):
            continue
        variants = ", ".join(str(file.relative_to(repo.path)) for file in detect.variants(repo.path)[:5])
        problem = f"no compose file was detected in {repo.path}"
        hint = "name it in the repo's `files`" + (f", such as one of: {variants}" if variants else "")
        if expected := [name for name in missing if name.startswith(merged_name(repo.name, ""))]:
            yield ComposeProblem(repo.name, f"there is no service `{expected[0]}`: {problem}", hint)
        elif variants:
            notes.append(f"{repo.name}: {problem}, so it starts nothing; to start one, {hint}")


def _read_repos(request: StackRequest, values: Mapping[str, str], found: _Findings) -> list[Project]:
    """The projects that can be read."""
    problems = found.problems
    jobs = []
    for repo in request.repos:
        variables = {**request.passed_env, **values, **repo.env}
        faults = list(unusable(repo.name, variables))
        files = _compose_files(repo, faults, found.notes)
        problems += faults
        if files and not faults:
            jobs.append((repo, files, variables))
            if os.path.lexists(its_own := files[0].parent.resolve() / ".env") and is_withheld(
                request, its_own
            ):
                found.withheld[repo.name] = [its_own]
    if not jobs:
        return []

    from concurrent.futures import ThreadPoolExecutor

    from nyx_orch.backends.docker.engine import find_engine
    from nyx_orch.env_builder.compose.load.normalise import normalise

    projects = []
    try:
        engine = find_engine()
        with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
            for reading in [pool.submit(normalise, engine, request, *job, found.secrets) for job in jobs]:
                try:
                    projects.append(reading.result())
                except EnvironmentRefused as refusal:
                    problems += refusal.problems
    except BackendUnavailable as lack:
        repo, files, _ = jobs[0]
        problems.append(ComposeProblem(repo.name, f"cannot read {files[0].name}: {lack.reason}", lack.hint))
    return projects


def _compose_files(repo: Repo, faults: list[ComposeProblem], notes: list[str]) -> list[Path]:
    root = Path(os.path.abspath(repo.path))
    if not os.path.isdir(root):
        faults.append(ComposeProblem(repo.name, f"{root} is not a folder", "check the repo's `path`"))
        return []
    if repo.files:
        files = [Path(os.path.normpath(root / name)) for name in repo.files]
        faults += [
            ComposeProblem(repo.name, f"there is no file {file}", "`files` are relative to the repo's `path`")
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
        faults.append(ComposeProblem(repo.name, f"there is no compose file in {root}", "name it in `files`"))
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


def _unknown_services(project: Project) -> Iterator[ComposeProblem]:
    repo, known = project.repo, list(project.section("services"))
    for key, names in (("ports", repo.ports), ("ready", repo.ready)):
        for name in names:
            if name not in known:
                close = difflib.get_close_matches(name, known, n=1)
                yield ComposeProblem(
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


def _redacted(value: Any, redact: Callable[[str], str]) -> Any:
    """Names and Compose's own words stay, so that the result is still a valid compose file."""
    if isinstance(value, list):
        return [_redacted(item, redact) for item in value]
    if not isinstance(value, dict):
        return redact(value) if isinstance(value, str) and value not in _TEST_FORMS else value
    result = {}
    for key, item in value.items():
        if key in _FREE_MAPPINGS:
            result[key] = map_text(item, redact)
        elif key in _NAMES_AND_WORDS and not (key == "source" and value.get("type") == "bind"):
            result[key] = item
        else:
            result[key] = _redacted(item, redact)
    return result
