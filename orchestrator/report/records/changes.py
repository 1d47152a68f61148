"""What differs between two runs."""

from collections.abc import Iterator
from dataclasses import dataclass

from nyx_orch.orchestrator.report import wording
from nyx_orch.orchestrator.report.document import Entry, Report
from nyx_orch.orchestrator.report.printable import Line, one_line

_COLOURS = {"worse": "red", "better": "green", "changed": "yellow", "added": "", "removed": "yellow"}


@dataclass(frozen=True)
class VerdictChange:
    # A key of `_COLOURS`.
    kind: str
    label: str
    before: Entry | None
    after: Entry | None

    @property
    def spec_edited(self) -> bool:
        return bool(self.before and self.after and self.before.spec_sha256 != self.after.spec_sha256)

    def as_json(self) -> dict[str, object]:
        sides = {"before": self.before, "after": self.after}
        return {"label": self.label, "change": self.kind, "spec_edited": self.spec_edited} | {
            side: entry and {"verdict": entry.verdict, "reason": entry.reason, "ok": entry.ok}
            for side, entry in sides.items()
        }


def changes(before: Report, after: Report) -> Iterator[VerdictChange]:
    earlier = {entry.id: entry for entry in before.briefs()}
    for entry in after.briefs():
        old = earlier.pop(entry.id, None)
        if old is None:
            yield VerdictChange("added", entry.label, None, entry)
        elif old.ok != entry.ok:
            yield VerdictChange("better" if entry.ok else "worse", entry.label, old, entry)
        elif wording.verdict_of(old) != wording.verdict_of(entry):
            yield VerdictChange("changed", entry.label, old, entry)
    yield from (VerdictChange("removed", old.label, old, None) for old in earlier.values())


def change_lines(found: list[VerdictChange]) -> Iterator[Line]:
    width = min(48, max((len(change.label) for change in found), default=0))
    for change in found:
        verdicts = " -> ".join(wording.judgement(entry) for entry in (change.before, change.after) if entry)
        yield [
            (f"{change.kind:<9}", _COLOURS[change.kind]),
            (f"{one_line(change.label):<{width}}", "bold"),
            (f"  {one_line(verdicts)}", ""),
            ("; the spec was edited too" if change.spec_edited else "", "dim"),
        ]
    yield [(wording.counted(len(found), "change") if found else "No verdict changed.", "")]
