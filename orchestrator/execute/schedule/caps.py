"""How the lanes share what may run at once."""

from collections.abc import Mapping

from msgspec import Struct

from nyx_orch.backends.contract import Lane
from nyx_orch.backends.selection import LANE_CAPS


class Caps(Struct, frozen=True):
    """How much may run at once. None leaves it to the default."""

    total: int | None = None
    fast: int | None = None
    chain: int | None = None

    def split(self, lanes: set[Lane]) -> list[Mapping[Lane, int]]:
        """Each lane's cap. The lanes share the total; if that is 1 they take turns, harnesses first."""
        fast = self.fast or self.total or LANE_CAPS[Lane.FAST]
        chain = self.chain or LANE_CAPS[Lane.CHAIN]
        if self.total is None:
            return [{Lane.FAST: fast, Lane.CHAIN: chain}]
        if len(lanes) == 1 or self.total == 1:
            return [{Lane.FAST: min(fast, self.total)}, {Lane.CHAIN: min(chain, self.total)}]
        chain = min(chain, self.total // 2)
        return [{Lane.FAST: min(fast, self.total - chain), Lane.CHAIN: chain}]
