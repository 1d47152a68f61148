"""What happens in a run, as the terminal, the reports and the API's users are told. All of it is masked."""

from msgspec import Struct

from nyx_orch.orchestrator.report.document import Entry


class Started(Struct, frozen=True):
    # The position among all that the run was given.
    index: int


class Finished(Struct, frozen=True):
    index: int
    result: Entry


class Note(Struct, frozen=True):
    """Progress, such as an image that is being built."""

    text: str


class Warned(Struct, frozen=True):
    text: str


Event = Started | Finished | Note | Warned
