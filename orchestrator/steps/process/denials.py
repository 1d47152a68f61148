"""Find errors in output that may be the sandbox's doing and not the code's."""

import re
from collections.abc import Collection

from nyx_orch.backends import os_errors
from nyx_orch.backends.contract import Output

# An application may well give these as its own answer, so what stands before them matters.
_EVERYDAY = ("EACCES", "EPERM", "ENOTSUP")
# As `perror` and the like put it. "ValueError: permission denied" is the code speaking.
_AFTER_A_COLON = rb"(?:(?<!Error): |\()"
# Or as PHP puts it.
_AFTER_A_PATH = rb"(?:/[^\s/]{1,255}(?:: | \()|open stream: )"


def sandbox_error_in(
    output: Output, among: Collection[str] = os_errors.ERRORS, *, strictly: bool = False
) -> str | None:
    """The name of such an error, if the whole stream has one by name, number or words.

    `strictly` is for a log in which an application tells of its own refusals too.
    """
    named = (name for name in os_errors.mentioned_in(output.data) if name in among)
    after_cut = (name for name in output.errors_after_cut if name in among)
    found = (name for name in named if re.search(_pattern(name, strictly), output.data))
    return next(found, None) or next(after_cut, None)


def _pattern(name: str, strictly: bool) -> bytes:
    number, wordings = os_errors.ERRORS[name]
    names = b"ENOTSUP|EOPNOTSUPP" if name == "ENOTSUP" else name.encode()
    lead = (_AFTER_A_PATH if strictly else _AFTER_A_COLON) if name in _EVERYDAY else b""
    forms = [
        # A traceback may quote a line of code that has `errno.EACCES`.
        rb"(?<!errno\.)\b(?:%s)\b" % names,
        rb"\[Errno %d\]|\(os error %d\)" % (number, number),
        rb"%s(?i:%s)" % (lead, b"|".join(map(re.escape, wordings))),
    ]
    return b"|".join(forms)
