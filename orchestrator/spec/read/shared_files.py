"""The files that specs share: a Base that one `extends`, and the Steps or Harness that a step `uses`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.reading import Reading
from nyx_orch.orchestrator.spec.parse.document import Document, KeyPath, documents_of
from nyx_orch.orchestrator.spec.parse.schema import SchemaFaults, check_schema
from nyx_orch.orchestrator.spec.parse.source import Source
from nyx_orch.orchestrator.spec.problems import SpecError
from nyx_orch.orchestrator.spec.templates.rendering import is_template

# They are never run alone.
SHARED_KINDS = ("Base", "Steps")
# They say what a file is, so none is inherited.
_HEADER = ("$schema", "apiVersion", "kind", "extends")


class SharedFiles(Struct):
    """Parses and checks each file once, however often a spec names it."""

    _parsed: dict[Path, list[Document]] = {}
    _faults: dict[Document, SchemaFaults] = {}

    def used(self, uses: Field) -> Reading:
        """The reading of the Harness or Steps file that a step names."""
        document = self._document(uses, ("Harness", "Steps"), "a step cannot use a Chain, or several specs")
        reading = replace(uses.reading, document=document, faults=SchemaFaults())
        if document.kind == "Harness":
            document = self.with_bases(reading)
        if document not in self._faults:
            self._faults[document] = check_schema(document)
            reading.problems.extend(self._faults[document].problems)
        return replace(reading, document=document, faults=self._faults[document])

    def with_bases(self, reading: Reading, above: Sequence[Document] = ()) -> Document:
        """The reading's document, with the keys of what it `extends`. The result is not yet checked."""
        own = reading.document.as_written()
        if "extends" not in own.data:
            return own
        extends = Field.root(replace(reading, document=own))["extends"]
        if isinstance(extends.value, dict | list) or is_template(extends.as_typed()):
            raise extends.error("`extends` takes the path of one file, with no template", "write one path")
        base = self._document(extends, ("Base",), "write `kind: Base` in the file to share")
        check_nesting(extends, [*above, own], base)
        header = {key: base.data[key] for key in ("apiVersion", "kind") if key in base.data}
        if problems := check_schema(replace(base, data=header)).problems:
            raise SpecError(problems[0])
        base = self.with_bases(replace(reading, document=base), [*above, own])
        inherited: set[KeyPath] = set()
        shared = {key: value for key, value in base.data.items() if key not in _HEADER}
        data = _merged(shared, own.data, (), inherited)
        # Without it the schema asks for every key that a whole spec needs.
        del data["extends"]
        return replace(own, data=data, base=base, written=own.data, inherited=frozenset(inherited))

    def _document(self, naming: Field, kinds: tuple[str, ...], hint: str) -> Document:
        path, here = naming.host_file(), naming.reading.permissions.current_folder
        name = str(path.relative_to(here) if path.is_relative_to(here) else path)
        if path not in self._parsed:
            self._parsed[path] = documents_of(Source.read(path, name), naming.reading.problems)
        documents = self._parsed[path]
        if len(documents) != 1 or documents[0].kind not in kinds:
            raise naming.error(f"{name} is not a file with one {' or '.join(kinds)} spec", hint)
        if documents[0].kind in SHARED_KINDS:
            naming.reading.shared[path] = documents[0].source.sha256
        return documents[0]


def holds_only_shared(source: Source) -> bool:
    """Whether there is nothing to run in it. One that cannot be read may be a spec."""
    try:
        kinds = [document.kind for document in documents_of(source, [])]
    except SpecError:
        return False
    return bool(kinds) and all(kind in SHARED_KINDS for kind in kinds)


def check_nesting(naming: Field, above: Sequence[Document], named: Document) -> None:
    """`above` are the files that led here, the last of which holds `naming`."""
    if named in above:
        circle = " -> ".join(each.source.name for each in [*above[above.index(named) :], named])
        raise naming.error(f"these files name each other in a circle: {circle}", "remove one of the links")
    if len(above) > limits.SHARED_DEPTH:
        message = f"`{naming.path[-1]}` goes deeper than the limit of {limits.SHARED_DEPTH} files"
        raise naming.error(message, "join some of them")


def _merged(
    shared: dict[str, Any], own: dict[str, Any], path: KeyPath, inherited: set[KeyPath]
) -> dict[str, Any]:
    """Mappings merge, and all else is replaced. Each key that only the base has is noted in `inherited`."""
    merged = shared | own
    for key, value in shared.items():
        if key not in own:
            inherited.add((*path, key))
        elif isinstance(value, dict) and isinstance(own[key], dict):
            merged[key] = _merged(value, own[key], (*path, key), inherited)
    return merged
