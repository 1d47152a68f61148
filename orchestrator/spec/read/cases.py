"""From one document to its cases: one for each combination of its matrix, each with its baseline."""

import itertools
import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.results import Verdict
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.case import Baseline, Case, Target, TestFiles
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.reading import Reading, Tally
from nyx_orch.orchestrator.spec.fields.values import mentions_our_names
from nyx_orch.orchestrator.spec.parse.document import Document
from nyx_orch.orchestrator.spec.parse.schema import check_schema
from nyx_orch.orchestrator.spec.problems import Problem, SpecError, suggest
from nyx_orch.orchestrator.spec.read.baseline import check_same_test, read_revisions, read_undo
from nyx_orch.orchestrator.spec.read.shared_files import SHARED_KINDS, SharedFiles
from nyx_orch.orchestrator.spec.read.subject import read_subject, with_rule
from nyx_orch.orchestrator.spec.read.target import read_target
from nyx_orch.orchestrator.spec.templates.rendering import Lookup, as_text


class Overrides(Struct, frozen=True):
    """What the command line changes in every spec."""

    vars: Mapping[str, Any] = {}
    # A revision that becomes every spec's baseline.
    against: str | None = None
    only_baseline: bool = False


def read_cases(
    document: Document,
    permissions: Permissions,
    overrides: Overrides,
    problems: list[Problem],
    only: Mapping[str, Any] | None = None,
    tally: Tally | None = None,
    rule_id: str | None = None,
) -> list[Case]:
    """All its cases, or `only` that of one combination of its matrix and one rule. None if it is not valid.

    A Base or Steps has none either: it is read with each spec that names it.
    """
    own: list[Problem] = []
    cases: list[Case] = []
    if document.kind in ("Harness", "Chain"):
        names = {"vars": {}, "matrix": {}, "env": dict(permissions.env)}
        tally = tally or Tally()
        reading = Reading(document, permissions, document.source.folder, names, problems=own, tally=tally)
        try:
            reader = _CaseReader.of(reading, overrides)
            cases = reader.cases() if only is None else [reader.case(only, reader.rules()[rule_id])]
        except SpecError as error:
            own += [error.problem] if error.problem else []
        tally.release_large_values()
    elif document.kind not in SHARED_KINDS:
        own += check_schema(document).problems
    problems += dict.fromkeys(own)
    return [] if own else cases


class _CaseReader(Struct):
    # It holds the files that the spec `extends`. Each case and variant adds to a copy.
    reading: Reading
    overrides: Overrides
    shared: SharedFiles

    @classmethod
    def of(cls, reading: Reading, overrides: Overrides) -> "_CaseReader":
        shared = SharedFiles()
        document = shared.with_bases(reading)
        faults = check_schema(document)
        reading.problems.extend(faults.problems)
        return cls(replace(reading, document=document, faults=faults), overrides, shared)

    def cases(self) -> list[Case]:
        spec = Field.root(self.reading)
        axes = spec["matrix"].mapped(_read_axis) if "matrix" in spec else {}
        if math.prod(map(len, axes.values())) > limits.MATRIX_COMBINATIONS:
            raise spec["matrix"].error(
                f"more combinations than the limit of {limits.MATRIX_COMBINATIONS:,}", "split it"
            )
        cases = []
        for values, rule in itertools.product(itertools.product(*axes.values()), self.rules().values()):
            cases.append(self.case(dict(zip(axes, values, strict=True)), rule))
            self.reading.tally.release_large_values()
            spec.spend(0)
        return cases

    def rules(self) -> dict[str | None, int | None]:
        """The place of each rule of its access table, by id. Any other spec is one case."""
        spec = Field.root(self.reading)
        if "access" not in spec or spec.value["kind"] != "Chain":
            return {None: None}
        for key in ("steps", "oracle", "control_shows"):
            spec.one_of("access", key)
        # A Base may hold one of these, so the schema cannot ask for them.
        for key in ("roles", "rules"):
            if key not in spec["access"]:
                raise spec["access"].error(f"`access` lacks `{key}`", f"add `{key}`")
        rules = spec["access"]["rules"]
        places: dict[str | None, int | None] = {}
        for index, name in enumerate(rules.each(lambda rule: rule["id"])):
            if places.setdefault(name.as_typed(), index) != index:
                raise name.error(f"an earlier rule is called `{name.as_typed()}` too", "give each its own id")
        return places

    def case(self, matrix: Mapping[str, Any], rule: int | None) -> Case:
        spec = self.variant(matrix, None)
        current = read_target(spec, partial(self.used_file, overridden=self.overridden(None)), rule)
        test = _test_files(spec, current)
        baseline = spec.get("baseline", lambda f: self.baseline(f, matrix, current, test, rule), None)
        if self.overrides.against:
            baseline = Baseline(current, self.overrides.against, is_against=True)
        has_baseline = "baseline" in spec or baseline is not None
        if current.allows_every_role:
            baseline, has_baseline = None, False
        subject = read_subject(spec, current, matrix, has_baseline)
        expect = spec.value.get("expect")
        if rule is not None and current.access_roles:
            subject = with_rule(subject, spec, row := spec["access"]["rules"][rule], current)
            expect = row.value.get("expect", expect)
        if self.overrides.only_baseline:
            subject = replace(subject, expected=Verdict.CONFIRMED, accepted_until=None)
        return Case(
            subject=subject,
            document=self.reading.document,
            current=current,
            baseline=baseline,
            test_files=test,
            mentions=spec.reading.mentions,
            replay=spec.get("replay", lambda replay: int(replay.value), None),
            attempts=spec.get("attempts", lambda attempts: int(attempts.value), 1),
            accepts_silence=expect == Verdict.NOT_CONFIRMED,
            only_baseline=self.overrides.only_baseline,
        )

    def variant(self, matrix: Mapping[str, Any], baseline_vars: Field | None) -> Field:
        names = {**self.reading.names, "matrix": matrix}
        reading = replace(
            self.reading,
            names=names,
            pinned=[],
            used=set(),
            files=set(self.reading.files),
            shared=dict(self.reading.shared),
            # A case has those of both its variants.
            mentions=baseline_vars.reading.mentions if baseline_vars else dict(self.reading.mentions),
        )
        return _with_vars(reading, self.overridden(baseline_vars))

    def overridden(self, baseline_vars: Field | None) -> dict[str, Any]:
        """The variables that beat the `vars` of any file."""
        return {**self.overrides.vars, **(baseline_vars.mapped(_read_variable) if baseline_vars else {})}

    def baseline(
        self, field: Field, matrix: Mapping[str, Any], current: Target, test: TestFiles, rule: int | None
    ) -> Baseline:
        field.one_of("git", "undo", required=False)
        target = self.with_other_vars(field["vars"], matrix, rule) if "vars" in field else current
        return Baseline(
            target,
            git=field.get("git", read_revisions, None),
            undo=field.get("undo", lambda undo: read_undo(undo, target, test), ()),
            has_vars="vars" in field,
        )

    def with_other_vars(self, changed: Field, matrix: Mapping[str, Any], rule: int | None) -> Target:
        spec, lookups = self.variant(matrix, changed), list[Lookup]()
        spec = Field.root(replace(spec.reading, watchers=[lookups.append]))
        target = read_target(spec, partial(self.used_file, overridden=self.overridden(changed)), rule)
        declared = changed.reading.names["vars"]
        for name, value in changed.items():
            if name not in declared and not any(each[:2] == ("vars", name) for each in lookups):
                hint = suggest(name, declared, "add it to `vars`")
                raise value.error(f"`vars` has no `{name}` to override", hint)
        check_same_test(changed, spec)
        return target

    def used_file(self, step: Field, overridden: Mapping[str, Any]) -> Field:
        """The root of the file that a step `uses`, with its `vars` filled in."""
        reading, around = self.shared.used(step["uses"]), step.reading.names["vars"]
        if reading.document.kind == "Harness":
            return _with_vars(reading, around)
        given = step.get("with", lambda values: values.mapped(_read_variable), {})
        return _with_vars(reading, {**overridden, **given}, around)


def _with_vars(reading: Reading, given: Mapping[str, Any], around: Mapping[str, Any] | None = None) -> Field:
    """The spec's root, with its `vars` filled in. Each may use `matrix`, `env` and those before it.

    Those that are `given` beat them, and they beat those of the files `around` it.
    """
    known = {**(around or {}), **given}
    spec = Field.root(replace(reading, names={**reading.names, "vars": known}))
    for name in spec.get("vars", lambda declared: list[str](declared.value), ()):
        reading.tally.lookups.add(("vars", name))
        if name not in given:
            known[name] = spec["vars"].get(name, _read_variable, "x")
    return spec


def _read_variable(field: Field) -> Any:
    if isinstance(field.value, dict):
        return field.mapped(_read_variable)
    if isinstance(field.value, list):
        return list(field.each(_read_variable))
    # A variable may well hold a payload such as `{{7*7}}`, which must arrive as it is.
    return field.text() if isinstance(field.value, str) and mentions_our_names(field.value) else field.value


def _read_axis(field: Field) -> list[Any]:
    texts = [as_text(value) for value in field.value]
    if len(set(texts)) < len(texts):
        raise field.error("a value stands twice here, so two results would have one name", "remove one")
    if any(map(mentions_our_names, texts)):
        raise field.error(
            "the values of a `matrix` are never rendered", "build the value in `vars`, from `matrix`"
        )
    return list(field.value)


def _test_files(spec: Field, target: Target) -> TestFiles:
    source = spec.reading.document.source
    is_inside = any(tree in source.folder.parents for tree in (target.workspace, *target.folders.values()))
    files = frozenset({source.folder / Path(source.name).name, *spec.reading.files})
    suite = target.named_tests.suite if target.named_tests else None
    return TestFiles(files, source.folder if is_inside else None, suite)
