"""`replace`, for Structs and dataclasses alike. From Python 3.13 on, `copy.replace` does the same."""

import dataclasses
from typing import TYPE_CHECKING

from msgspec import Struct, structs

__all__ = ["replace"]

if TYPE_CHECKING:
    # Type checkers know this one, and hold its keywords to the fields of a Struct too.
    from dataclasses import replace  # noqa: TID251
else:

    def replace(value, /, **changes):
        kind = structs if isinstance(value, Struct) else dataclasses
        return kind.replace(value, **changes)
