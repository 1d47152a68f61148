"""However a stream is chunked or cut, an error in it is still found."""

import random

import pytest

from nyx_orch.backends.contract import Output
from nyx_orch.backends.os_errors import ERRORS, MOST_AFTER_CUT, Sieve
from nyx_orch.orchestrator.steps.process.denials import sandbox_error_in

SAID = {
    b"touch: cannot touch '/x': Permission denied": "EACCES",
    b"open /etc/x: permission denied": "EACCES",
    b"java.io.FileNotFoundException: /etc/x (Permission denied)": "EACCES",
    b"Error: EPERM: chmod": "EPERM",
    b"Fehler (os error 30)": "EROFS",
    b"connect: Network is unreachable": "ENETUNREACH",
    b"OSError: [Errno 18]": "EXDEV",
    b"mv: Cross-device link": "EXDEV",
    b"Errno::EOPNOTSUPP": "ENOTSUP",
    b"write: no space left on device": "ENOSPC",
    b"accept4: too many open files": "EMFILE",
}


@pytest.mark.parametrize("said", SAID)
def test_an_error_is_found_wherever_the_cut_falls(said):
    draw = random.Random(said)
    stream = b"noise\n" * 10 + said + b"\nnoise" * 10
    for limit in range(len(stream) + 1):
        sieve, size = Sieve(limit), draw.randint(1, 70)
        passed = b"".join(sieve.feed(stream[at : at + size]) for at in range(0, len(stream), size))
        for output in (Output.from_sieve(passed, limit), Output(stream).cut_to(limit)):
            assert (output.data, output.truncated) == (stream[:limit], limit < len(stream))
            assert sandbox_error_in(output, strictly=True) == SAID[said]


def test_what_passes_the_cut_is_bounded():
    sieve = Sieve(0)
    assert sum(len(sieve.feed(" ".join(ERRORS).encode())) for _ in range(100)) == MOST_AFTER_CUT


@pytest.mark.parametrize(
    "said",
    [
        b"FileNotFoundError: [Errno 2] No such file or directory",
        b"ValueError: permission denied",
        b"    if error.errno == errno.EACCES:",
        b"FILEPERMS [Errno 130]",
    ],
)
def test_other_words_are_no_such_error(said):
    assert sandbox_error_in(Output(said)) is None
