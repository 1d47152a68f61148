"""What a compose file may ask of the host.

Keys and values that are known to be harmless are listed here. Everything else, the keys of future
Compose versions included, needs the operator's `--allow-host-access`.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from nyx_orch.backends.errors import MissingGrant
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.compose.credentials import masked
from nyx_orch.env_builder.compose.model import Json, Project, build_contexts, may_read, texts
from nyx_orch.env_builder.compose.withheld import is_withheld
from nyx_orch.env_builder.contract import ComposeProblem, StackRequest

# A rule says whether a value is harmless, or holds the rules for the keys of a mapping (or of each
# mapping in a list).
Rule = Callable[[Any], bool] | Mapping[str, "Rule"]
# A message and a hint, with the grant if one would lift it.
_Refusal = tuple[str, str] | tuple[str, str, MissingGrant]

_HOST_ACCESS = MissingGrant("--allow-host-access")

# Mounted by habit, for the host's time zone. A service does as well on UTC, so they are left out.
TIME_ZONE_FILES = ("/etc/localtime", "/etc/timezone")

MTU_OPTION = "com.docker.network.driver.mtu"

_MAX_REPLICAS = 32
# The keys of a build that name nothing of the host.
_FREE_TEXT = ("args", "labels", "dockerfile_inline")
_IMAGE_CONTEXTS = ("service:", "docker-image://")


def _any_value(names: str) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), lambda _: True)


def _one_of(*values: str) -> Rule:
    return lambda value: value in values


def _mode(*values: str) -> Rule:
    return lambda value: value in values or str(value).startswith("service:")


def _each(pattern: str) -> Rule:
    return lambda values: all(re.fullmatch(pattern, str(value)) for value in values)


_HOOK = _any_value("command user working_dir environment")
_BUILD = {
    **_any_value(
        """context dockerfile dockerfile_inline args labels no_cache no_cache_filter additional_contexts
        extra_hosts provenance sbom pull target shm_size tags ulimits platforms"""
    ),
    # An image's name. The `type=local,src=...` form reads a folder of the host.
    "cache_from": _each(r"(type=registry,ref=)?[\w.:/@-]*"),
    # The target goes into a list of options, where a comma would start another.
    "secrets": {**_any_value("source uid gid mode"), "target": lambda name: not set(name) & set(',"\r\n')},
    "network": _one_of("default", "none"),
    "isolation": _one_of("default"),
}
_MOUNT = {
    **_any_value("source target read_only consistency volume tmpfs"),
    "type": _one_of("bind", "volume", "tmpfs"),
    "bind": {**_any_value("create_host_path selinux"), "propagation": _one_of("private", "rprivate")},
}
_DEPLOY = {
    **_any_value("mode endpoint_mode labels rollback_config update_config restart_policy placement"),
    "replicas": lambda count: int(count) <= _MAX_REPLICAS,
    "resources": {"limits": _any_value("cpus memory pids"), "reservations": _any_value("cpus memory")},
}
_SERVICE = {
    **_any_value(
        """attach cap_drop command configs container_name cpu_count cpu_percent cpu_period cpu_quota
        cpu_shares cpus cpuset depends_on develop dns dns_opt dns_search domainname entrypoint env_file
        environment expose extra_hosts group_add healthcheck hostname image init label_file labels links
        mac_address mem_limit mem_reservation mem_swappiness memswap_limit networks pids_limit platform
        ports profiles pull_policy pull_refresh_after read_only restart secrets shm_size stdin_open
        stop_grace_period stop_signal tmpfs tty ulimits user working_dir blkio_config storage_opt"""
    ),
    "build": _BUILD,
    "cgroup": _one_of("private"),
    "deploy": _DEPLOY,
    "ipc": _mode("none", "private", "shareable"),
    "isolation": _one_of("default"),
    "logging": {"driver": _one_of("json-file", "local", "none"), **_any_value("options")},
    "network_mode": _mode("none", "bridge", "default"),
    "oom_score_adj": lambda score: int(score) >= 0,
    "pid": _mode(),
    "post_start": _HOOK,
    "pre_stop": _HOOK,
    "runtime": _one_of("runc"),
    "scale": lambda count: int(count) <= _MAX_REPLICAS,
    "security_opt": _each(r"no-new-privileges([:=]true)?"),
    # These belong to the container's own network namespace.
    "sysctls": _each(r"net\.[\w.-]+"),
    "volumes": _MOUNT,
    "volumes_from": _each(r"(?!container:).*"),
}
_SECTIONS: dict[str, Mapping[str, Rule]] = {
    "services": _SERVICE,
    "networks": {
        **_any_value("name external internal attachable labels enable_ipv4 enable_ipv6"),
        "driver": _one_of("bridge", "default"),
        "driver_opts": _any_value(MTU_OPTION),
        "ipam": {"driver": _one_of("default"), **_any_value("config")},
    },
    "volumes": {**_any_value("name external labels"), "driver": _one_of("local")},
    "secrets": _any_value("name external labels file environment"),
    "configs": _any_value("name external labels file environment content"),
}


def review(project: Project, request: StackRequest) -> Iterator[ComposeProblem]:
    """All that the project asks for and the operator has not granted."""
    name = project.repo.name
    if not request.allow_host_access:
        for place in _host_features(project):
            yield ComposeProblem(
                name,
                f"{masked(place)} reaches the host, or is not known to be harmless",
                "pass --allow-host-access, or leave it out: `files` and `services` choose what is started",
                _HOST_ACCESS,
            )
    for found in (*_mounts(project, request), *_builds(project, request), *_files(project, request)):
        problem = ComposeProblem(name, *found)
        yield replace(problem, message=masked(problem.message))


def can_be_copied(source: Path, request: StackRequest) -> bool:
    """Whether a bind mount is served from a snapshot. If not, it is the host's own file."""
    return may_read(request, source) and not _is_special(source)


def is_local(context: str) -> bool:
    """Compose has made each folder absolute. The rest are services, images and URLs."""
    return os.path.isabs(context)


def _is_special(path: Path) -> bool:
    return os.path.exists(path) and not (os.path.isdir(path) or os.path.isfile(path))


def _host_features(project: Project) -> Iterator[str]:
    for section, entries in project.document.items():
        if section in _SECTIONS:
            for name, entry in project.section(section).items():
                yield from _breaches(entry, _SECTIONS[section], f"{section}.{name}")
        elif entries and section not in ("name", "version") and not section.startswith("x-"):
            yield section


def _breaches(value: Any, rule: Rule | None, place: str) -> Iterator[str]:
    if value is None or value is False or value in ("", [], {}):
        return
    if not isinstance(rule, Mapping):
        if rule is None or not rule(value):
            yield f"{place}: {value}" if rule and isinstance(value, str) else place
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _breaches(item, rule, f"{place}[{index}]")
    elif isinstance(value, dict):
        for key, item in value.items():
            if not key.startswith("x-"):
                yield from _breaches(item, rule.get(key), f"{place}.{key}")
    else:
        yield place


def _mounts(project: Project, request: StackRequest) -> Iterator[_Refusal]:
    for name, service in project.section("services").items():
        for mount in service.get("volumes") or ():
            if mount["type"] != "bind" or mount["source"] in TIME_ZONE_FILES:
                continue
            source = Path(mount["source"])
            if _is_private(request, source):
                yield outside(request, f"services.{name}.volumes mounts", source)
            elif request.allow_host_access:
                continue
            elif _is_special(source) or source.name == "docker.sock":
                yield (
                    f"services.{name}.volumes mounts {source}, a socket or device of the host",
                    "pass --allow-host-access",
                    _HOST_ACCESS,
                )
            elif not may_read(request, source):
                problem, hint, grant = outside(request, f"services.{name}.volumes mounts", source)
                yield (
                    problem,
                    f"{hint} to mount a copy, or --allow-host-access to mount the thing itself",
                    grant,
                )


def _builds(project: Project, request: StackRequest) -> Iterator[_Refusal]:
    for name, service in project.section("services").items():
        if not (build := service.get("build")):
            continue
        for place, text in texts({key: build[key] for key in build if key not in _FREE_TEXT}):
            # Compose builds through `buildx bake`, which would turn the checked text into another.
            if "${" in text or "%{" in text:
                yield (
                    f"services.{name}.build.{place} holds ${{ or %{{, which buildx evaluates as a template",
                    "write it without those",
                )
        refused = [path for path in _build_paths(build) if not may_read(request, path)]
        for path in refused:
            if not any(other in path.parents for other in refused):
                yield outside(request, f"services.{name}.build reads", path)
        main, *additional = build_contexts(build)
        # The client fetches the rest, as the operator and with the operator's keys.
        others = [context for context in additional if not context.startswith(_IMAGE_CONTEXTS)]
        if main.startswith(_IMAGE_CONTEXTS):
            # A builder would take it for a path from the current folder, where a link may bear that name.
            yield f"services.{name}.build.context is no folder", "name the image in `additional_contexts`"
        elif not all(map(is_local, (main, *others))) and not request.allow_host_access:
            yield (
                f"services.{name}.build fetches a context from outside the repos",
                "pass --allow-host-access",
                _HOST_ACCESS,
            )


def _build_paths(build: Json) -> list[Path]:
    """The contexts, and the files that a builder opens by name, and so through any link."""
    paths: list[Path] = []
    for place, context in enumerate(build_contexts(build)):
        names = [".dockerignore"]
        if place == 0 and (dockerfile := build.get("dockerfile")):
            # Builders fall back to the name in lower case.
            spellings = {dockerfile, re.sub("Dockerfile$", "dockerfile", dockerfile)}
            names += [name + ending for name in sorted(spellings) for ending in ("", ".dockerignore")]
        files = [os.path.join(context, name) for name in names]
        files = [file for file in files if os.path.isabs(file) and _is_there(file)]
        paths += _readings(context) if is_local(context) else ()
        paths += (path for file in files for path in _readings(file))
    return paths


def _readings(path: str) -> list[Path]:
    """Builders differ on whether `..` is taken before or after a link."""
    return sorted({Path(path), Path(os.path.normpath(path))})


def _is_there(path: str) -> bool:
    return any(map(os.path.lexists, _readings(path)))


def _files(project: Project, request: StackRequest) -> Iterator[_Refusal]:
    for section in ("secrets", "configs"):
        for name, entry in project.section(section).items():
            place = f"{section}.{name}"
            if entry.get("external"):
                yield f"{place} is external", "give it a `file` or an `environment` in an override file"
            elif (variable := entry.get("environment")) and variable not in project.variables:
                yield f"{place} needs the variable {variable}", "set it in `env` or `environment.env_file`"
            elif "file" not in entry:
                continue
            elif not may_read(request, file := Path(entry["file"])):
                yield outside(request, f"{place} reads", file)
            elif not os.path.exists(file) or _is_special(file):
                yield f"{place} reads {file}, which is not a file", "create it, with a test value"


def _is_private(request: StackRequest, path: Path) -> bool:
    return is_withheld(request, path) or is_withheld(request, Path(os.path.realpath(path)))


def outside(request: StackRequest, what: str, path: Path) -> tuple[str, str, MissingGrant]:
    """The message, the hint and the grant for a path that may not be read."""
    real = Path(os.path.realpath(path))
    shown = str(path) if real == path else f"{path} (which leads to {real})"
    if _is_private(request, path):
        why = "which may hold secrets: it is git's own, or an env file that git ignores"
    else:
        why, real = "outside the permitted paths", real.parent if os.path.isfile(real) else real
    grant = MissingGrant("--allow-path", str(real))
    return f"{what} {shown}, {why}", f"pass {grant}", grant
