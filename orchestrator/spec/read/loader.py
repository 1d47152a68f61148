"""From paths to valid cases, or to every problem in one go."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.case import Case
from nyx_orch.orchestrator.spec.fields.reading import Tally
from nyx_orch.orchestrator.spec.parse.document import Document, documents_of
from nyx_orch.orchestrator.spec.parse.source import Source
from nyx_orch.orchestrator.spec.problems import InvalidSpecs, Place, Problem, SpecError, suggest
from nyx_orch.orchestrator.spec.read.cases import Overrides, read_cases
from nyx_orch.orchestrator.spec.read.discovery import find_sources
from nyx_orch.orchestrator.spec.read.shared_files import SHARED_KINDS


class Loaded(Struct, frozen=True):
    cases: list[Case]
    overrides: Overrides
    tally: Tally
    # How many were of `kind: Base` or `kind: Steps`.
    skipped: int = 0


def load_specs(paths: Sequence[str], permissions: Permissions, overrides: Overrides) -> Loaded:
    """Raises `InvalidSpecs` unless there is a spec and every spec is valid."""
    loaded = load_sources(find_sources(paths, permissions), permissions, overrides)
    if not loaded.cases:
        hint = "a spec is a YAML or JSON file with `apiVersion: nyx-orch/v1`; `nyx-orch init` writes one"
        if loaded.skipped:
            hint = "a file of `kind: Base` or `kind: Steps` is never run alone: name a spec that takes it in"
        raise InvalidSpecs([Problem(Place(" ".join(paths)), "no spec was found", hint)])
    check_variables(loaded)
    return loaded


def check_variables(loaded: Loaded) -> None:
    """Raises `InvalidSpecs` for a `--var` that changes nothing: the run would test something else."""
    known = {lookup[1] for lookup in loaded.tally.lookups if lookup[0] == "vars" and lookup[1:]}
    if unused := [name for name in loaded.overrides.vars if not loaded.tally.has("vars", name)]:
        raise InvalidSpecs(
            Problem(Place(f"--var {name}"), "no spec has this variable", suggest(name, known) or "remove it")
            for name in unused
        )


def load_sources(
    sources: Iterable[Source | Problem],
    permissions: Permissions,
    overrides: Overrides,
    waived: list[Problem] | None = None,
) -> Loaded:
    """With `waived`, missing grants go there where reading can go on, and the cases must not be run."""
    problems: list[Problem] = []
    cases: list[Case] = []
    tally, skipped = Tally(waived=waived), 0
    for source in sources:
        if isinstance(source, Problem):
            problems.append(source)
            continue
        for document in _documents(source, problems):
            skipped += document.kind in SHARED_KINDS
            cases += read_cases(document, permissions, overrides, problems, tally=tally)
            if tally.size > limits.KEPT_BYTES:
                raise InvalidSpecs(problems)
    problems += _clashing_names(cases)
    if problems:
        raise InvalidSpecs(problems)
    return Loaded(cases, overrides, tally, skipped)


def _documents(source: Source, problems: list[Problem]) -> list[Document]:
    try:
        documents = documents_of(source, problems)
    except SpecError as error:
        problems += [error.problem] if error.problem else []
        return []
    if not documents:
        problems.append(Problem(Place(source.name), "holds no spec", "`nyx-orch init` writes one"))
    return documents


def _clashing_names(cases: list[Case]) -> Iterable[Problem]:
    first: dict[str, Case] = {}
    for case in cases:
        for name in {case.subject.name, case.subject.label}:
            other = first.setdefault(name, case)
            if other.document is not case.document:
                where = f"{other.subject.path}:{other.subject.line}"
                yield case.problem(("name",), f"the spec at {where} is called `{name}` too", "rename one")
