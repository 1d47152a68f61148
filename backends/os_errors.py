"""Errors of the operating system that a sandbox may cause, and how to notice them in a stream of any length.

Imports nothing, so that helpers inside a sandbox, or a guest with Python 3.9, can use this file as it is.
"""

# By name: the number on Linux, and how C libraries and runtimes word it, in lower case.
DENIALS = {
    "EACCES": (13, [b"permission denied"]),
    "EPERM": (1, [b"operation not permitted"]),
    "EROFS": (30, [b"read-only file system"]),
    "ENETUNREACH": (101, [b"network is unreachable", b"network unreachable"]),
    "EXDEV": (18, [b"cross-device link"]),
    "ENOTSUP": (95, [b"operation not supported"]),
}
SHORTAGES = {
    "ENOSPC": (28, [b"no space left on device", b"database or disk is full"]),
    "EDQUOT": (122, [b"disk quota exceeded"]),
    "EMFILE": (24, [b"too many open files", b"no file descriptors available"]),
    "ENOMEM": (12, [b"cannot allocate memory"]),
}
ERRORS = {**DENIALS, **SHORTAGES}

# Longer than any wording, so that one which is split between two chunks is still found.
OVERLAP = 32
# The most that `Sieve` passes on beyond its limit.
MOST_AFTER_CUT = 1 + sum(len(name) + 1 for name in ERRORS)


def mentioned_in(data: bytes) -> list[str]:
    """The errors whose name, number or words are anywhere in the data. Quick, and errs towards yes."""
    lowered = data.lower()
    has_numbers = b"errno " in lowered or b"os error " in lowered
    return [
        name
        for name, (number, wordings) in ERRORS.items()
        if name.encode() in data
        or (name == "ENOTSUP" and b"EOPNOTSUPP" in data)
        or any(words in lowered for words in wordings)
        or (has_numbers and (b"[errno %d]" % number in lowered or b"(os error %d)" % number in lowered))
    ]


class Sieve:
    """Passes on a stream's first `limit` bytes. Of the rest, only a space and each error's name, once.

    `Output.from_sieve` takes that apart again.
    """

    def __init__(self, limit: int) -> None:
        self.room = limit
        self._is_cut = False
        self._last = b""
        self._named: set[str] = set()

    def feed(self, chunk: bytes) -> bytes:
        kept, rest = chunk[: self.room], chunk[self.room :]
        self.room -= len(kept)
        self._last = (self._last + kept[-OVERLAP:])[-OVERLAP:]
        if not rest:
            return kept
        if not self._is_cut:
            self._is_cut = True
            kept += b" "
        rest = self._last + rest
        self._last = rest[-OVERLAP:]
        names = [name for name in mentioned_in(rest) if name not in self._named]
        self._named.update(names)
        return kept + "".join(f"{name} " for name in names).encode()
