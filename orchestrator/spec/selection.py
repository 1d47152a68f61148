"""Choose among valid specs by tag, name and severity."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from nyx_orch.orchestrator.results import Subject

SEVERITIES = ("info", "low", "medium", "high", "critical")


class Selection(Struct, frozen=True):
    """A spec must fit each kind of choice that is given, and any one value of it."""

    tags: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    # This one or worse.
    severity: str | None = None

    def takes(self, subject: "Subject") -> bool:
        return (
            (not self.tags or not set(self.tags).isdisjoint(subject.tags))
            and (not self.names or any(_is_called(subject, name) for name in self.names))
            and (
                not self.severity or subject.finding.severity in SEVERITIES[SEVERITIES.index(self.severity) :]
            )
        )

    def unmatched(self, subjects: Sequence["Subject"]) -> Iterator[tuple["Selection", str]]:
        """Each tag and name that fits none of them, with a hint."""
        from nyx_orch.orchestrator.spec.problems import suggest

        tags = {tag for subject in subjects for tag in subject.tags}
        for tag in self.tags:
            if tag not in tags:
                yield Selection(tags=(tag,)), suggest(tag, sorted(tags), "check the specs' `tags`")
        for name in self.names:
            if not any(_is_called(subject, name) for subject in subjects):
                names = sorted({subject.name for subject in subjects})
                yield Selection(names=(name,)), suggest(name, names, "`nyx-orch plan` lists the names")

    def __str__(self) -> str:
        """As flags, the same in whichever order they were given."""
        flags = {
            "--tag": self.tags,
            "--name": self.names,
            "--severity": [self.severity] if self.severity else [],
        }
        return " ".join(f"{flag} {value}" for flag, values in flags.items() for value in sorted(set(values)))


def _is_called(subject: "Subject", pattern: str) -> bool:
    table = subject.access and subject.access.table
    return pattern in (subject.name, subject.label, table) or fnmatchcase(subject.name, pattern)
