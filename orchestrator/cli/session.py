"""What a command needs to run specs, opened in one place and closed however it ends."""

import resource
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from nyx_orch.backends.contract import Needs
from nyx_orch.backends.errors import SandboxError
from nyx_orch.backends.selection import Selector
from nyx_orch.orchestrator.cli.errors import Refused
from nyx_orch.orchestrator.cli.interrupts import Interrupts
from nyx_orch.orchestrator.cli.options import BackendWishes
from nyx_orch.orchestrator.cli.specs import refusal
from nyx_orch.orchestrator.execute.job import Facilities, Job
from nyx_orch.orchestrator.execute.planner import Planner
from nyx_orch.orchestrator.report.printable import printable
from nyx_orch.orchestrator.report.streams import Stream
from nyx_orch.orchestrator.spec.model import Case
from nyx_orch.orchestrator.spec.permissions import Permissions
from nyx_orch.orchestrator.spec.problems import InvalidSpecs


def tell(text: str) -> None:
    """On stderr, which may be closed."""
    Stream(sys.stderr).show([[(line, "")] for line in text.split("\n")])


@dataclass
class Session:
    interrupts: Interrupts
    planner: Planner

    def plan(self, cases: Sequence[Case]) -> list[Job]:
        try:
            return self.planner.plan(cases)
        except InvalidSpecs as invalid:
            raise refusal(invalid, self.secrets) from None
        except (SandboxError, OSError) as error:
            raise Refused(printable(f"the run could not be prepared: {error}")) from None

    @property
    def secrets(self) -> list[str]:
        return [*self.planner.facilities.permissions.env.values(), *self.planner.secrets]

    def send_notes_to(self, note: Callable[[str], None]) -> None:
        self.planner.facilities.on_note = note


@contextmanager
def open_session(permissions: Permissions, wishes: BackendWishes) -> Iterator[Session]:
    _allow_many_descriptors()
    needs = Needs(
        image=wishes.image, allow_install=permissions.install, allow_open_network=permissions.open_network
    )
    with Interrupts() as interrupts, ExitStack() as closing:
        facilities = Facilities(permissions, interrupts.cancel, tell)
        closing.callback(facilities.close)
        selector = closing.enter_context(Selector(needs, wishes.minimum))
        closing.callback(interrupts.stop_unwinding)
        yield Session(interrupts, Planner(selector, facilities, wishes.pinned))


def _allow_many_descriptors() -> None:
    """The usual soft limit, 256 on macOS, is less than a few busy relays need."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(8192, hard) if hard > 0 else 8192), hard))
