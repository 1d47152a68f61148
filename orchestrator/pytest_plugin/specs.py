"""Collect each case of a spec as a test, and run it."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import pytest

from nyx_orch.orchestrator import api
from nyx_orch.orchestrator.cli.options.common import from_environment
from nyx_orch.orchestrator.spec.parse.source import Source
from nyx_orch.orchestrator.spec.read.discovery import find_sources
from nyx_orch.orchestrator.spec.read.shared_files import holds_only_shared


class Specs:
    """The plugin. Its tests share one session."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._session: api.Session | None = None
        try:
            self.permissions, self._backend = from_environment()
        except api.Refused as refusal:
            raise pytest.UsageError(f"--nyx-orch: {refusal}") from None

    def pytest_sessionstart(self) -> None:
        # With other tests beside them, a wrong path would switch the specs off unnoticed.
        if not self._files:
            raise pytest.UsageError(f"--nyx-orch: no spec was found in {' '.join(self._config.args)}")

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> "SpecFile | None":
        is_spec = os.path.realpath(file_path) in self._files
        return SpecFile.from_parent(parent, path=file_path, specs=self) if is_spec else None

    def pytest_unconfigure(self) -> None:
        if self._session:
            self._session.close()

    def run(self, case: api.Case) -> tuple[api.Entry, list[str]]:
        """Its result, and the warnings about it. Raises `Refused`."""
        # A test that was stopped, as by pytest-timeout, has stopped its session too.
        if self._session is None or self._session.cancel.is_set():
            self.pytest_unconfigure()
            self._session = api.Session(self.permissions, self._backend)
        events = list(self._session.run(self._session.plan([case])))
        (result,) = (each.result for each in events if isinstance(each, api.Finished))
        return result, [each.text for each in events if isinstance(each, api.Warned)]

    @cached_property
    def _files(self) -> set[str]:
        """Those that `apply` would take for specs, also the ones that cannot be read."""
        found = (
            each
            for argument in self._config.args
            if os.path.isdir(path := argument.partition("::")[0]) or not path.endswith(".py")
            for each in find_sources([path], self.permissions)
            if not (isinstance(each, Source) and holds_only_shared(each))
        )
        names = (each.name if isinstance(each, Source) else each.place.file for each in found)
        return {os.path.realpath(name) for name in names if os.path.isfile(name)}


class SpecFile(pytest.File):
    def __init__(self, *, specs: Specs, **others: Any) -> None:
        super().__init__(**others)
        self._specs = specs

    def collect(self) -> Iterator["SpecTest"]:
        try:
            cases = api.load(os.path.relpath(self.path), self._specs.permissions)
        except api.Refused as refusal:
            raise self.CollectError(str(refusal)) from None
        for case in cases:
            yield SpecTest.from_parent(self, name=case.subject.label, specs=self._specs, case=case)


class SpecTest(pytest.Item):
    """It passes only with the expected verdict. One that could not be decided fails, and is never skipped."""

    def __init__(self, *, specs: Specs, case: api.Case, **others: Any) -> None:
        super().__init__(**others)
        self._specs, self._case = specs, case
        self.extra_keyword_matches.update(case.subject.tags)

    def runtest(self) -> None:
        try:
            result, warnings = self._specs.run(self._case)
        except api.Refused as refusal:
            raise pytest.fail.Exception(str(refusal), pytrace=False) from None
        self.user_properties += [("verdict", str(result.verdict)), ("reason", str(result.reason))]
        for warning in warnings:
            self.warn(pytest.PytestWarning(warning))
        if not result.ok:
            pytest.fail(api.explain(result), pytrace=False)
        self.add_report_section("call", "nyx-orch", api.explain(result))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self._case.subject.line - 1, self.name
