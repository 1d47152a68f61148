"""Merge the projects of several repos into one sealed compose document. A pure function.

Stacked `-f` files and `include` would silently fuse two services named `db`, so everything is
renamed to `<repo>-<name>`, and each reference is rewritten.
"""

import copy
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from nyx_orch.env_builder.compose.model import Json, Project, full_tag, merged_name
from nyx_orch.env_builder.compose.plan.networks import connect
from nyx_orch.env_builder.compose.plan.seal import seal_service, throwaway
from nyx_orch.env_builder.contract import ComposeProblem, EnvironmentRefused

_SECTIONS = ("services", "networks", "volumes", "secrets", "configs")


@dataclass(frozen=True)
class Merged:
    document: Json
    # For each repo: the tags that its compose files build, and the service that builds each.
    built_tags: Mapping[str, Mapping[str, str]]
    notes: tuple[str, ...]


def merge(projects: Sequence[Project], *, host_access: bool = False) -> Merged:
    """Raises `EnvironmentRefused` if two things would get one name."""
    projects = sorted(projects, key=lambda project: project.repo.name)
    if collisions := list(_collisions(projects)):
        raise EnvironmentRefused(collisions)
    document: Json = {section: {} for section in _SECTIONS}
    built_tags: dict[str, Mapping[str, str]] = {}
    notes: list[str] = []
    common_volumes: dict[str, str] = {}
    for project in projects:
        renamer = _Renamer(project, common_volumes)
        for name, original in project.section("services").items():
            service = copy.deepcopy(original)
            notes += [
                f"{project.repo.name}: service {name}: {note}" for note in seal_service(service, host_access)
            ]
            document["services"][renamer.new(name)] = renamer.service(name, service)
        built_tags[project.repo.name] = renamer.built_tags
        renamer.add_resources(document)
    document["networks"] = connect(projects, document["services"])
    return Merged({key: entries for key, entries in document.items() if entries}, built_tags, tuple(notes))


def _collisions(projects: Sequence[Project]) -> Iterator[ComposeProblem]:
    for section in _SECTIONS:
        owners: dict[str, str] = {}
        for project in projects:
            repo = project.repo.name
            names = set(project.section(section)) | ({"default"} if section == "networks" else set())
            for name in sorted(names):
                new, owner = merged_name(repo, name), f"{section}.{name} of {repo}"
                # Host names know no case.
                if (first := owners.setdefault(new.lower(), owner)) != owner:
                    yield ComposeProblem(
                        repo,
                        f"{owner} and {first} would both be named {new}",
                        "give one of the repos another name in `environment.repos`",
                    )


class _Renamer:
    """Gives one repo's things their new names, and rewrites each reference to them."""

    def __init__(self, project: Project, common_volumes: dict[str, str]) -> None:
        self._project = project
        self._present = set(project.section("services"))
        self._volumes = {}
        for name in project.section("volumes"):
            # Repos that name the same volume of the engine mean to share it.
            common = project.engine_name("volumes", name)
            new = self.new(name)
            self._volumes[name] = common_volumes.setdefault(common, new) if common else new
        self.built_tags: dict[str, str] = {}
        for name, service in project.section("services").items():
            if build := service.get("build"):
                for tag in filter(None, [service.get("image"), *(build.get("tags") or ())]):
                    self.built_tags.setdefault(full_tag(tag), self.new(name))

    def new(self, name: str) -> str:
        return merged_name(self._project.repo.name, name)

    def service(self, name: str, service: Json) -> Json:
        self._rename_services(service)
        self._rename_resources(service)
        if build := service.get("build"):
            build.pop("tags", None)
            service["image"] = _image_of(self.new(name))
        elif builder := self.built_tags.get(full_tag(service.get("image", ""))):
            service["image"] = _image_of(builder)
        return service

    def add_resources(self, document: Json) -> None:
        project = self._project
        for name, volume in project.section("volumes").items():
            document["volumes"].setdefault(self._volumes[name], throwaway(volume))
        for section in ("secrets", "configs"):
            for name, entry in project.section(section).items():
                entry = throwaway(entry)
                if section == "configs" and "environment" in entry:
                    entry["content"] = project.variables[entry.pop("environment")]
                document[section][self.new(name)] = entry

    def _rename_services(self, service: Json) -> None:
        # An optional dependency may be behind a profile that is off.
        if needed := {k: v for k, v in service.pop("depends_on", {}).items() if k in self._present}:
            service["depends_on"] = {self.new(name): how for name, how in needed.items()}
        for key in ("network_mode", "ipc", "pid"):
            if key in service:
                service[key] = self._service_reference(service[key])
        if "links" in service:
            links = (link.partition(":") for link in service["links"])
            service["links"] = [f"{self.new(name)}:{alias or name}" for name, _, alias in links]
        if "volumes_from" in service:
            service["volumes_from"] = [
                source if source.startswith("container:") else self.new(source.removeprefix("service:"))
                for source in service["volumes_from"]
            ]
        contexts = service.get("build", {}).get("additional_contexts", {})
        for name, context in contexts.items():
            contexts[name] = self._service_reference(context)

    def _service_reference(self, value: str) -> str:
        kind, _, name = value.partition(":")
        return f"service:{self.new(name)}" if kind == "service" else value

    def _rename_resources(self, service: Json) -> None:
        for mount in service.get("volumes", ()):
            if mount["type"] == "volume" and mount.get("source"):
                mount["source"] = self._volumes[mount["source"]]
        # The default target is made of the name, which the container must not see change.
        for grants, folder in (
            (service.get("secrets", ()), "/run/secrets/"),
            (service.get("configs", ()), "/"),
            (service.get("build", {}).get("secrets", ()), ""),
        ):
            for grant in grants:
                grant.setdefault("target", folder + grant["source"])
                grant["source"] = self.new(grant["source"])


def _image_of(service: str) -> str:
    """A name that no user has, so that no tag of theirs is ever replaced."""
    readable = "-".join(re.findall(r"[a-z0-9]+", service.lower()))[:100].strip("-")
    if readable != service:
        readable = f"{readable}-{hashlib.sha256(service.encode()).hexdigest()[:8]}".lstrip("-")
    return f"nyx-orch-build/{readable}"
