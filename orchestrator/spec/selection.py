"""Choose among valid specs by tag, name and severity."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nyx_orch.orchestrator.results import Subject


@dataclass(frozen=True)
class Selection:
    """A spec must fit each kind of choice that is given, and any one value of it."""

    tags: tuple[str, ...] = ()
    names: tuple[str, ...] = ()
    severities: tuple[str, ...] = ()

    def takes(self, subject: "Subject") -> bool:
        return (
            (not self.tags or not set(self.tags).isdisjoint(subject.tags))
            and (not self.names or any(_is_called(subject, name) for name in self.names))
            and (not self.severities or subject.finding.severity in self.severities)
        )

    def __str__(self) -> str:
        flags = {"--tag": self.tags, "--name": self.names, "--severity": self.severities}
        return " ".join(f"{flag} {value}" for flag, values in flags.items() for value in values)


def _is_called(subject: "Subject", pattern: str) -> bool:
    return pattern in (subject.name, subject.label) or fnmatchcase(subject.name, pattern)
