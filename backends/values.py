"""Value types that cost little at start-up, where a frozen dataclass costs nearly a millisecond."""

import dataclasses
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, AnyStr, ClassVar, cast

from msgspec import Struct, structs

__all__ = ["Keyed", "lazy_pattern", "replace"]

if TYPE_CHECKING:
    # Type checkers know this one, and hold its keywords to the fields of a Struct too.
    from dataclasses import replace  # noqa: TID251
else:

    def replace(value, /, **changes):
        """For Structs and dataclasses alike, as `copy.replace` is from Python 3.13 on."""
        kind = structs if isinstance(value, Struct) else dataclasses
        return kind.replace(value, **changes)


class Keyed(Struct, frozen=True, eq=False):
    """A frozen Struct that can be a key though it holds mappings, which are compared but not hashed."""

    # Fields that are neither compared nor shown.
    aside: ClassVar[tuple[str, ...]] = ()

    def _compared(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__struct_fields__ if name not in self.aside}

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._compared() == other._compared()

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(tuple(each for each in self._compared().values() if not isinstance(each, Mapping)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._compared()})"


class _LazyPattern:
    def __init__(self, source: str | bytes, flags: int) -> None:
        self._source, self._flags = source, flags

    def __getattr__(self, name: str) -> object:
        found = getattr(re.compile(self._source, self._flags), name)
        setattr(self, name, found)
        return found


def lazy_pattern(source: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """For a module's constant that most runs never use. It is compiled when a method is first called."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(source, flags))
