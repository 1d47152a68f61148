"""Find each `@PAYLOAD` in code, and tell a real slot from one in a string or a comment."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from nyx_orch.orchestrator.languages.base import Span

SLOT = re.compile(r"@PAYLOAD(?!\w)")
PATH_VARIABLE = "NYX_PAYLOAD_PATH"


class Slots(NamedTuple):
    code: str
    filled: int
    # The line, from 1, of a slot that a string literal would keep from being filled.
    in_string: int | None
    reads_path: bool


def fill_slots(code: str, spans: Iterable[Span], reference: str) -> Slots:
    kinds = bytearray(len(code))
    for kind, start, end in spans:
        kinds[start:end] = (b"s" if kind == "string" else b"c") * (min(end, len(code)) - start)
    slots = [found.start() for found in SLOT.finditer(code)]
    quoted = next((at for at in slots if kinds[at] == ord("s")), None)
    return Slots(
        code=SLOT.sub(lambda found: found[0] if kinds[found.start()] else reference, code),
        filled=sum(not kinds[at] for at in slots),
        in_string=None if quoted is None else code.count("\n", 0, quoted) + 1,
        reads_path=any(kinds[found.start()] != ord("c") for found in re.finditer(PATH_VARIABLE, code)),
    )


def without_comments(code: str, spans: Iterable[Span]) -> str:
    kept, at = [], 0
    for kind, start, end in spans:
        if kind == "comment":
            kept.append(code[at:start])
            at = end
    return "".join(kept) + code[at:]
