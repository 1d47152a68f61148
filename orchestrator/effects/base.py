"""What the effects of the table are built on."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from nyx_orch.env_builder.contract import Service
from nyx_orch.orchestrator.effects.listener import CallbackListener
from nyx_orch.orchestrator.results import Effect
from nyx_orch.orchestrator.spec.condition import Effects, WatchedEffect


class Scene(Struct, frozen=True):
    """What is running in a pass, beside its steps."""

    services: Mapping[str, Service]
    callback: CallbackListener | None
    # Other specs have run on these services.
    is_shared: bool = False


class EffectSource(ABC):
    """One kind of effect, in one pass."""

    def __init__(self, asked: Sequence[WatchedEffect], scene: Scene) -> None:
        # Those of its kind that conditions ask about.
        self.asked = asked
        self.scene = scene

    @abstractmethod
    def mark(self) -> None:
        """From now on, what has happened so far does not count."""

    @abstractmethod
    def since_mark(self) -> Effects:
        """An entry for each that is asked about, which is empty if nothing happened."""

    @abstractmethod
    def records(self, counted: Effects) -> Iterable[Effect]:
        """What results keep of it. `counted` is all that the oracle was shown."""
