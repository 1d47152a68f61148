"""Reports as sanitizers, Rust and Go print them."""

import pytest

from nyx_orch.backends.contract import Output
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.steps.process.crashes import with_crashes

ASAN = """\
==5==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x602000000014 at pc 0x7f bp 0x7f sp 0x7f
WRITE of size 9 at 0x602000000014 thread T0
    #0 0x7fa8ef2602c9 in __interceptor_strcpy ../../src/libsanitizer/asan/asan_interceptors.cpp:425
    #1 0x55d36ab05257 in copy /view/a.c:3
    #2 0x55d36ab05382 in main /view/a.c:4

allocated by thread T0 here:
    #0 0x55d36ab05382 in make /view/a.c:9
"""
RUST = """\
thread 'main' (22) panicked at r.rs:1:43:
no such key
stack backtrace:
   0: core::panicking::panic_fmt
             at /rustc/598/library/core/src/panicking.rs:80:14
   1: r::main
             at ./r.rs:1:43
"""
GO = """\
panic: no such key

goroutine 1 [running]:
main.(*T).f(...)
\t/view/g.go:4
main.main()
\t/view/g.go:6 +0x1d
"""


@pytest.mark.parametrize(
    ("stderr", "crash"),
    [
        (ASAN, "heap-buffer-overflow (AddressSanitizer) in copy a.c:3, from main a.c:4"),
        ("a.c:4:9: runtime error: division by zero\n", "undefined-behavior: division by zero in a.c:4:9"),
        ("WARNING: ThreadSanitizer: data race (pid=9)\n", "data race (ThreadSanitizer)"),
        (RUST, "panic: no such key in r::main ./r.rs:1:43"),
        (RUST.partition("stack")[0], "panic: no such key in r.rs:1:43"),
        (GO, "panic: no such key in main.(*T).f g.go:4, from main.main g.go:6"),
        ("a.c:4: runtime error: division by zero\n", "undefined-behavior: division by zero in a.c:4"),
        ("SIGSEGV: segmentation violation\nPC=0x47 m=0 sigcode=1\n", "SIGSEGV"),
        ("#\n#  SIGSEGV (0xb) at pc=0x00007f, pid=7, tid=8\n", "SIGSEGV"),
        ("rules.lua:1:2: runtime error: not allowed\n", "None"),
        ("==5==LeakSanitizer has encountered a fatal error.\n", "None"),
        ("==5==ERROR: AddressSanitizer failed to allocate 0xdfff0001000 bytes\n", "None"),
        ("panic: only a word\nfatal error: a.h: No such file\nAborted!\n", "None"),
    ],
)
def test_kind_and_frames(stderr, crash):
    seen = Observation(stderr=Output(stderr.encode()), exit_code=1)
    assert str(with_crashes(seen, [b"panic"], "/view", is_shell=False).crash) == crash


@pytest.mark.parametrize("payload", [ASAN, RUST, GO, "a.c:4:9: runtime error: division by zero"])
@pytest.mark.parametrize("shown", [str, repr, lambda text: f"{text[:36]} is refused"])
def test_a_payload_that_is_printed_back_is_no_crash(payload, shown):
    seen = Observation(stderr=Output(f"bad input: {shown(payload)}".encode()), exit_code=2)
    assert with_crashes(seen, [payload.encode()], "/view", is_shell=False).crash is None


def test_frames_name_no_view_of_the_build():
    seen = Observation(stderr=Output(ASAN.replace("/view", "/run-1/box-2/view").encode()), exit_code=1)
    assert with_crashes(seen, [], "/run-1/box-17/view", is_shell=False).crash.frames[0] == "copy a.c:3"
