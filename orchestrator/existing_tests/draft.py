"""The spec that `prove` makes for one commit. It is read like any other."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec import Struct

from nyx_orch.orchestrator.existing_tests.runner_tests import TestText
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.results import Fix
from nyx_orch.orchestrator.spec.case import Case
from nyx_orch.orchestrator.spec.parse.source import Source
from nyx_orch.orchestrator.spec.read.cases import Overrides
from nyx_orch.orchestrator.spec.read.loader import load_sources
from nyx_orch.orchestrator.spec.rewrite import in_one_line

# It also tells a spec that may be replaced from one that somebody wrote.
SPEC_MARK = "# Written by nyx-orch prove"


class Runner(Struct, frozen=True):
    """One that writes JUnit XML, in place of pytest."""

    argv: tuple[str, ...]
    xml: str


@dataclass(frozen=True, kw_only=True)
class Draft:
    fix: Fix
    advisories: tuple[str, ...]
    workspace: Path
    # Where the spec would be saved.
    folder: Path
    tests: tuple[str, ...]
    controls: tuple[str, ...]
    # The tests that the commit came with and that cannot serve, each with why.
    left_out: tuple[str, ...] = ()
    location: str | None = None
    timeout: str
    build: str | None = None
    tools: tuple[str, ...] = ()
    oracle: dict[str, Any]
    runner: Runner | None = None
    # Where a runner's tests are looked for, once a run has named them.
    texts: tuple[TestText, ...] = ()

    @property
    def name(self) -> str:
        return f"{self.advisories[0] if self.advisories else 'fix'}-{str(self.fix.commit)[:8]}"

    def case(self, permissions: Permissions) -> Case:
        """Raises `InvalidSpecs`."""
        name = os.path.relpath(self.folder / f"{self.name}.yaml", permissions.current_folder)
        source = Source(name, self.folder, self.text())
        return load_sources([source], permissions, Overrides()).cases[0]

    def text(self, baseline: dict[str, Any] | None = None) -> str:
        finding = {
            "id": next(iter(self.advisories), None),
            "title": re.sub(r"\{(?=[{%#])", "{ ", _printable(self.fix.subject)),
            "location": self.location,
            "references": [_link(each) for each in self.advisories],
        }
        lines = [
            f"{SPEC_MARK} {self.fix.commit}",
            "apiVersion: nyx-orch/v1",
            "kind: Harness",
            f"name: {self.name}",
            "finding:",
            *(f"  {key}: {in_one_line(value)}" for key, value in finding.items() if value),
            f"workspace: {in_one_line(os.path.relpath(self.workspace, self.folder))}",
            f"sandbox: {{timeout: {self.timeout}}}",
            *self.harness(self.tests),
            *(["control:"] if self.controls else []),
            *(f"  - {in_one_line(test)}" for test in self.controls),
            *([f"oracle: {in_one_line(self.oracle)}"] if self.oracle else []),
            f"baseline: {in_one_line(baseline or {'undo': {'commit': self.fix.commit}})}",
        ]
        return "\n".join([*lines, ""])

    def harness(self, tests: tuple[str, ...]) -> list[str]:
        """The lines that say how to run these."""
        lines = [f"tools: {in_one_line(list(self.tools))}"] * bool(self.tools)
        lines += [f"build: {in_one_line({'run': self.build})}"] * bool(self.build) + ["harness:"]
        if self.runner:
            lines += (
                f"  tests: {in_one_line(list(self.runner.argv))}",
                f"  junit: {in_one_line(self.runner.xml)}",
            )
            lines += ["  only:"] * bool(tests)
        else:
            # A commit with no test is never run, but its result needs a spec too.
            lines, tests = [*lines, "  pytest:"], tests or ("tests",)
        return lines + [f"    - {in_one_line(test)}" for test in tests]


def _link(advisory: str) -> str:
    is_cve = advisory.startswith("CVE")
    return (
        f"https://www.cve.org/CVERecord?id={advisory}"
        if is_cve
        else f"https://github.com/advisories/{advisory}"
    )


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else " " for each in text)
