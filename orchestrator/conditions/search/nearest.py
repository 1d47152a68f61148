"""For a text that was not found: the part of an output that comes closest to it."""

from bisect import bisect_left
from collections.abc import Callable

from nyx_orch.backends.contract import Output
from nyx_orch.orchestrator.results import Evidence
from nyx_orch.orchestrator.spec.model import to_bytes

# A shorter likeness is chance.
_LEAST = 4
# Of the text, and on either side of what is like it.
_MOST = 120
_AROUND = 30


def nearest(text: str, output: Output, source: str) -> tuple[Evidence, ...]:
    """The longest start or end of the text that is there in any case of letters, with what surrounds it."""
    wanted, data = to_bytes(text).lower(), output.data.lower()

    def longest(piece: Callable[[int], bytes]) -> bytes:
        sizes = range(_LEAST, min(len(wanted), _MOST) + 1)
        found = bisect_left(sizes, True, key=lambda size: piece(size) not in data)
        return piece(sizes[found - 1]) if found else b""

    like = max(longest(lambda size: wanted[:size]), longest(lambda size: wanted[-size:]), key=len)
    if not like:
        return ()
    at = data.find(like)
    before = output.data[max(0, at - _AROUND) : at].rpartition(b"\n")[2]
    after = output.data[at + len(like) : at + len(like) + _AROUND].partition(b"\n")[0]
    excerpt = before + output.data[at : at + len(like)] + after
    # Half a character at either end is left off.
    if (whole := excerpt.decode(errors="ignore").encode()) and whole in excerpt:
        excerpt = whole
    return (Evidence(says=f'the nearest to "{text}" is', source=source, excerpt=excerpt),)
