"""Plan specs without running them, and note each permission that they need where `apply` would refuse.

A missing permission is never used: no file, compose project or history is read without it.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Self

from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.plan.planner import Planner, requirements_of
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.private_files import is_private
from nyx_orch.orchestrator.spec.model import DEFAULT_PYTHON, Case
from nyx_orch.orchestrator.spec.parse.source import Source
from nyx_orch.orchestrator.spec.problems import InvalidSpecs, Problem
from nyx_orch.orchestrator.spec.read.cases import Overrides
from nyx_orch.orchestrator.spec.read.discovery import find_sources
from nyx_orch.orchestrator.spec.read.loader import check_variables, load_sources, load_specs
from nyx_orch.orchestrator.spec.units import parse_duration, parse_size

# Every refusal names the flag that permits it.
_NAMED_FLAG = re.compile(
    r"pass (--allow-(?:install|host-access|open-network)|--min-isolation none)"
    r"|pass (--allow-path|--backend|--env|--max-timeout|--max-memory) (.+?)(?: to mount a copy, or .*)?$"
)
_AMOUNTS = {"--max-timeout": parse_duration, "--max-memory": parse_size}
_ALL_PORTS = tuple(range(1, 65536))


@dataclass(frozen=True)
class Need:
    flag: str
    value: str | None
    granted: bool
    spec: str
    why: str


@dataclass(frozen=True, kw_only=True)
class _Noting(Permissions):
    """Notes the paths that take a flag."""

    spec: str
    needs: list[Need]
    # While a spec is read, nothing is taken from a folder, so one that is not granted can pass.
    lets_folders_pass: bool

    @classmethod
    def of(cls, given: Permissions, spec: str, needs: list[Need], lets_folders_pass: bool) -> Self:
        granted = {each.name: getattr(given, each.name) for each in fields(Permissions)}
        return cls(**granted, spec=spec, needs=needs, lets_folders_pass=lets_folders_pass)

    def may_read(self, path: Path, spec_folder: Path) -> bool:
        if Permissions(current_folder=self.current_folder).may_read(path, spec_folder):
            return True
        granted, is_folder = super().may_read(path, spec_folder), os.path.isdir(path)
        if may := granted or (is_folder and self.lets_folders_pass):
            needed = path if is_folder or is_private(path) else path.parent
            self.needs.append(Need("--allow-path", str(needed), granted, self.spec, f"it reads {path}"))
        return may

    def may_write(self, path: Path) -> bool:
        granted = super().may_write(path)
        self.needs.append(Need("--allow-write", str(path), granted, self.spec, "it is in `allow_write`"))
        return True


@dataclass
class Reader:
    permissions: Permissions
    overrides: Overrides
    needs: list[Need] = field(default_factory=list)
    # Spec files that cannot be read to their end until a path is granted.
    unread: list[str] = field(default_factory=list)

    def read(self, paths: Sequence[str]) -> list[Case]:
        """Raises `InvalidSpecs` for what no flag would mend."""
        readable: list[Source | Problem] = []
        widest = replace(self.permissions, loopback_ports=_ALL_PORTS)
        for source in find_sources(paths, self.permissions):
            if isinstance(source, Source):
                if enough := self._note_needs(source):
                    readable.append(source)
                    widest = _widest(widest, enough)
            elif need := need_named_by(source, source.place.file):
                self.needs.append(need)
                self.unread.append(need.spec)
            else:
                readable.append(source)
        # Together now, since names must be unique.
        loaded = load_sources(readable, _Noting.of(widest, "", [], True), self.overrides)
        if not loaded.cases and not self.unread:
            # Which says so in the words of `apply`.
            load_specs(paths, self.permissions, self.overrides)
        if not self.unread:
            check_variables(loaded)
        for case in loaded.cases:
            self.needs += self._ports(case)
        return loaded.cases

    def _note_needs(self, source: Source) -> Permissions | None:
        """What to suppose granted so that it can be read. None if that takes a file or a variable's value."""
        supposed = replace(self.permissions, loopback_ports=_ALL_PORTS)
        while True:
            try:
                noting = _Noting.of(supposed, source.name, self.needs, True)
                tally = load_sources([source], noting, self.overrides).tally
                self.needs += (
                    Need("--env", name, True, source.name, "a template uses it")
                    for name in self.permissions.env
                    if tally.has("env", name)
                )
            except InvalidSpecs as invalid:
                errors = invalid.problems
                needs = [need for problem in errors if (need := need_named_by(problem, source.name))]
                self.needs += needs
                if (wider := _supposing(supposed, needs)) != supposed:
                    supposed = wider
                    continue
                # What stands in for a variable may itself be at fault.
                if len(needs) == len(errors) or supposed.env != self.permissions.env:
                    self.unread.append(source.name)
                    return None
            return supposed

    def _ports(self, case: Case) -> Iterator[Need]:
        source = case.document.source
        for target in (case.current, *([case.baseline.target] if case.baseline else [])):
            for port in target.sandbox.allow_loopback:
                granted = port in self.permissions.loopback_ports
                yield Need("--allow-loopback", str(port), granted, source.name, "it is in `allow_loopback`")


class Previewer(Planner):
    def preview(self, case: Case, granted: Permissions, needs: list[Need]) -> Job | None:
        """None if no backend can be had as things are. What no flag would mend is left in `problems`."""
        errors, spec = self.problems, case.document.source.name
        flags = {
            "--allow-install": granted.install,
            "--allow-host-access": granted.host_access,
            "--allow-open-network": granted.open_network,
        }
        # Planned with neither, so that each shows as a refusal. That of host access hides the other.
        for host_access in (False, True):
            self.problems = []
            supposed = replace(granted, install=False, host_access=host_access)
            self.permissions = _Noting.of(supposed, spec, needs, False)
            job = self.job(case)
            named = {problem: need_named_by(problem, spec) for problem in self.problems}
            found = [replace(need, granted=flags.get(need.flag, False)) for need in named.values() if need]
            needs += found
            if not any(need.flag == "--allow-host-access" for need in found):
                break
        self.problems = errors + [problem for problem, need in named.items() if not need]
        return job

    def check_requirements(self, case: Case, variant_plan: VariantPlan) -> None:
        """The cache is kept by Python version, and only the operator's own Python may be asked for that."""
        wanted = list(requirements_of(case, variant_plan.target))
        if all(runtime == DEFAULT_PYTHON for _, runtime, _ in wanted):
            super().check_requirements(case, variant_plan)
            return
        for path, _, requirements in wanted:
            message = f"{', '.join(requirements)} would have to be downloaded, unless cached"
            self.problems.append(case.problem(path, message, "pass --allow-install"))

    def with_stack(self, case: Case, variant_plan: VariantPlan) -> VariantPlan:
        if all(variant_plan.may_read(each.repo.path) for each in variant_plan.target.environment.repos):
            return super().with_stack(case, variant_plan)
        self.warnings[
            f"{case.subject.label} may need more: its compose files are read once they are granted"
        ] = None
        return variant_plan


def need_named_by(problem: Problem, spec: str) -> Need | None:
    # A backend's refusal is all message.
    found = _NAMED_FLAG.search(problem.hint or problem.message)
    # After a backtick or a colon, a hint quotes the spec's own words.
    if not found or re.search("[`:]", problem.hint[: found.start()]) or (found[2] and not problem.hint):
        return None
    flag, _, value = (found[1] or found[2]).partition(" ")
    return Need(flag, value or found[3], False, spec, problem.message)


def largest(needs: Iterable[Need]) -> list[Need]:
    """Of several amounts for one flag, the largest serves all."""
    needs = list(dict.fromkeys(needs))
    for flag, parse in _AMOUNTS.items():
        if values := [need.value for need in needs if need.flag == flag and need.value]:
            needs = [replace(n, value=max(values, key=parse)) if n.flag == flag else n for n in needs]
    return needs


def _supposing(permissions: Permissions, needs: Iterable[Need]) -> Permissions:
    """As if those were granted that open nothing of the host to a reader."""
    for need in needs:
        match need.flag, need.value:
            case "--env", str(name):
                permissions = replace(permissions, env={name: "1", **permissions.env})
            case "--max-timeout", str(time):
                permissions = replace(
                    permissions, max_timeout=max(permissions.max_timeout, parse_duration(time))
                )
            case "--max-memory", str(size):
                permissions = replace(permissions, max_memory=max(permissions.max_memory, parse_size(size)))
    return permissions


def _widest(one: Permissions, other: Permissions) -> Permissions:
    return replace(
        one,
        env={**other.env, **one.env},
        max_timeout=max(one.max_timeout, other.max_timeout),
        max_memory=max(one.max_memory, other.max_memory),
    )
