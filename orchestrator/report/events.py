"""What happens in a run, as the terminal, the reports and the API's users are told. All of it is masked."""

from dataclasses import dataclass

from nyx_orch.orchestrator.report.document import Entry


@dataclass(frozen=True)
class Started:
    # The position among all that the run was given.
    index: int


@dataclass(frozen=True)
class Finished:
    index: int
    result: Entry


@dataclass(frozen=True)
class Note:
    """Progress, such as an image that is being built."""

    text: str


@dataclass(frozen=True)
class Warned:
    text: str


Event = Started | Finished | Note | Warned
