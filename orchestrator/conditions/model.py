"""The one grammar of `oracle`, `control_shows`, `rejected_when`, `check` and `until`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar


@dataclass(frozen=True)
class OutputContains:
    text: str


@dataclass(frozen=True)
class OutputMatches:
    pattern: str


@dataclass(frozen=True)
class StderrContains:
    text: str


@dataclass(frozen=True)
class SinkProbe:
    path: str
    contains: str | None = None
    service: str | None = None


@dataclass(frozen=True)
class RaisedOneOf:
    names: tuple[str, ...]


@dataclass(frozen=True)
class ExitCode:
    codes: tuple[int, ...]


@dataclass(frozen=True)
class Signal:
    numbers: tuple[int, ...]


@dataclass(frozen=True)
class SlowerThan:
    seconds: float


@dataclass(frozen=True)
class HttpStatus:
    codes: tuple[int, ...]


@dataclass(frozen=True)
class HttpHeader:
    name: str
    contains: str | None = None


@dataclass(frozen=True)
class JsonEquals:
    path: str
    expected: Any
    # A template gives text whatever it stood for, so text also equals the value that it spells.
    as_text: bool = False


@dataclass(frozen=True)
class LogContains:
    service: str
    text: str


@dataclass(frozen=True)
class Callback:
    pass


@dataclass(frozen=True)
class TestFails:
    """One of the named tests fails. No spec writes this: it is the oracle of those that name tests."""


Leaf = (
    OutputContains
    | OutputMatches
    | StderrContains
    | SinkProbe
    | RaisedOneOf
    | ExitCode
    | Signal
    | SlowerThan
    | HttpStatus
    | HttpHeader
    | JsonEquals
    | LogContains
    | Callback
    | TestFails
)


@dataclass(frozen=True)
class AllOf:
    parts: tuple["Condition", ...]


@dataclass(frozen=True)
class AnyOf:
    parts: tuple["Condition", ...]


@dataclass(frozen=True)
class Not:
    part: "Condition"


@dataclass(frozen=True)
class Unknown:
    """It was made from an output that has not come, so whether it holds cannot be told."""

    part: "Condition"


Condition = Leaf | AllOf | AnyOf | Not | Unknown

Kind = TypeVar("Kind")


def parts_of(condition: Condition) -> Iterator[Condition]:
    yield condition
    if isinstance(condition, (AllOf, AnyOf)):
        for part in condition.parts:
            yield from parts_of(part)
    elif isinstance(condition, (Not, Unknown)):
        yield from parts_of(condition.part)


def found_in(conditions: Iterable[Condition | None], kind: type[Kind]) -> list[Kind]:
    return [part for whole in conditions if whole for part in parts_of(whole) if isinstance(part, kind)]


def reads_effects(condition: Condition) -> bool:
    """Whether it looks beyond the step itself, at things that may happen a little later."""
    return any(
        isinstance(part, (Callback, LogContains)) or (isinstance(part, SinkProbe) and part.service)
        for part in parts_of(condition)
    )
