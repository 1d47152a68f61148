"""Plan specs without running them, and note each permission that they need where `apply` would refuse.

A missing permission is never used: no file, compose project or history is read without it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nyx_orch.backends.errors import MissingGrant
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.execute.job import Job
from nyx_orch.orchestrator.execute.plan.planner import Planner, requirements_of
from nyx_orch.orchestrator.execute.resources.variant_plan import VariantPlan
from nyx_orch.orchestrator.permissions import Permissions, path_grant
from nyx_orch.orchestrator.spec.case import Case
from nyx_orch.orchestrator.spec.model import DEFAULT_PYTHON
from nyx_orch.orchestrator.spec.parse.source import Source
from nyx_orch.orchestrator.spec.problems import InvalidSpecs, Problem
from nyx_orch.orchestrator.spec.read.cases import Overrides
from nyx_orch.orchestrator.spec.read.discovery import find_sources
from nyx_orch.orchestrator.spec.read.loader import Loaded, check_variables, load_sources, load_specs
from nyx_orch.orchestrator.spec.units import parse_duration, parse_size

_AMOUNTS = {"--max-timeout": parse_duration, "--max-memory": parse_size}


@dataclass(frozen=True)
class Need:
    flag: str
    value: str | None
    granted: bool
    spec: str
    why: str


@dataclass
class Reader:
    permissions: Permissions
    overrides: Overrides
    needs: list[Need] = field(default_factory=list)
    # Spec files that cannot be read to their end until a path is granted.
    unread: list[str] = field(default_factory=list)

    def read(self, paths: Sequence[str]) -> list[Case]:
        """Raises `InvalidSpecs` for what no flag would fix."""
        readable: list[Source | Problem] = []
        env = dict(self.permissions.env)
        for source in find_sources(paths, self.permissions):
            if isinstance(source, Source):
                if self._note_needs(source, env):
                    readable.append(source)
            elif source.grant:
                self.needs += _missing([source], source.place.file)
                self.unread.append(source.place.file)
            else:
                readable.append(source)
        # Together now, since names must be unique.
        loaded = load_sources(readable, replace(self.permissions, env=env), self.overrides, waived=[])
        if not loaded.cases and not self.unread:
            # Which says so in the words of `apply`.
            load_specs(paths, self.permissions, self.overrides)
        if not self.unread:
            check_variables(loaded)
        return loaded.cases

    def _note_needs(self, source: Source, all_env: dict[str, str]) -> bool:
        """False if reading it takes a file or a variable's value. Stand-ins for variables join `all_env`."""
        read: list[Path] = []
        supposed = replace(self.permissions, read_log=read)
        while True:
            waived: list[Problem] = []
            errors: list[Problem] = []
            try:
                self.needs += self._granted(load_sources([source], supposed, self.overrides, waived), source)
            except InvalidSpecs as invalid:
                errors = invalid.problems
            needs = _missing(waived + errors, source.name)
            self.needs += needs + _granted_paths(read, self.permissions, source)
            unset = {need.value: "1" for need in needs if need.flag == "--env" and need.value}
            if unset.keys() <= supposed.env.keys():
                break
            supposed = replace(supposed, env={**supposed.env, **unset})
        # What stands in for a variable may itself be at fault.
        if errors and (all(each.grant for each in errors) or supposed.env != self.permissions.env):
            self.unread.append(source.name)
            return False
        all_env.update(supposed.env)
        return True

    def _granted(self, loaded: Loaded, source: Source) -> Iterator[Need]:
        given, spec = self.permissions, source.name
        for name in given.env:
            if loaded.tally.has("env", name):
                yield Need("--env", name, True, spec, "a template uses it")
        for case in loaded.cases:
            for target in (case.current, *([case.baseline.target] if case.baseline else [])):
                for path in filter(given.may_write, target.sandbox.allow_write):
                    yield Need("--allow-write", str(path), True, spec, "it is in `allow_write`")
                for port in target.sandbox.allow_loopback:
                    if port in given.loopback_ports:
                        yield Need("--allow-loopback", str(port), True, spec, "it is in `allow_loopback`")


class Previewer(Planner):
    def preview(self, case: Case, granted: Permissions, needs: list[Need]) -> Job | None:
        """None if no backend can be had as things are. What no flag would fix is left in `problems`."""
        errors, source = self.problems, case.document.source
        flags = {"--allow-install": granted.install, "--allow-host-access": granted.host_access}
        read: list[Path] = []
        # Planned with neither, so that each shows as a refusal. That of host access hides the other.
        for host_access in (False, True):
            self.problems = []
            self.permissions = replace(granted, install=False, host_access=host_access, read_log=read)
            job = self.job(case)
            found = _missing(self.problems, source.name)
            needs += (replace(need, granted=flags.get(need.flag, False)) for need in found)
            if not any(need.flag == "--allow-host-access" for need in found):
                break
        needs += _granted_paths(read, granted, source)
        self.problems = errors + [problem for problem in self.problems if not problem.grant]
        return job

    def check_requirements(self, case: Case, variant_plan: VariantPlan) -> None:
        """The cache is kept by Python version, and only the operator's own Python may be asked for that."""
        wanted = list(requirements_of(case, variant_plan.target))
        if all(runtime == DEFAULT_PYTHON for _, runtime, _ in wanted):
            super().check_requirements(case, variant_plan)
            return
        for path, _, requirements in wanted:
            message = f"{', '.join(requirements)} would have to be downloaded, unless cached"
            self._refuse(case, path, message, MissingGrant("--allow-install"))

    def with_stack(self, case: Case, variant_plan: VariantPlan) -> VariantPlan:
        if all(variant_plan.may_read(each.repo.path) for each in variant_plan.target.environment.repos):
            return super().with_stack(case, variant_plan)
        self.warnings[
            f"{case.subject.label} may need more: its compose files are read once they are granted"
        ] = None
        return variant_plan


def _missing(problems: Iterable[Problem], spec: str) -> list[Need]:
    return [Need(*each.grant, False, spec, each.message) for each in problems if each.grant]


def _granted_paths(read: Iterable[Path], given: Permissions, source: Source) -> list[Need]:
    """Of the paths that were read, those that took a flag."""
    unasked = Permissions(current_folder=given.current_folder)
    flagged = (path for path in dict.fromkeys(read) if not unasked.may_read(path, source.folder))
    return [Need(*path_grant(path), True, source.name, f"it reads {path}") for path in flagged]


def largest(needs: Iterable[Need]) -> list[Need]:
    """Of several amounts for one flag, the largest serves all."""
    needs = list(dict.fromkeys(needs))
    for flag, parse in _AMOUNTS.items():
        if values := [need.value for need in needs if need.flag == flag and need.value]:
            needs = [replace(n, value=max(values, key=parse)) if n.flag == flag else n for n in needs]
    return needs
