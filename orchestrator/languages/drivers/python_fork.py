"""Runs a harness's `preload` once and forks each run from it, as `contract.Preload` says. From Python 3.8."""

import _socket
import atexit
import ctypes
import gc
import io
import os
import random
import signal
import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

LIBC = ctypes.PyDLL(None)
LIBC.getenv.restype = ctypes.c_void_p
# The preload's objects that would run code if Python ended in the usual way.
with_finalizers: "list[Any]" = []


def serve(preload: "Callable[[], None]", variables: "list[str]") -> None:
    """Returns only in a fork, which is then set up as a cold run would be after its preload."""
    orders = _socket.socket(fileno=os.dup(0))
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    # Where the kernel put them, which is what /proc/self/environ shows.
    blanks = {name: (LIBC.getenv(name.encode()), len(os.environ[name])) for name in variables}
    objection = run_watched(preload, variables)
    if objection:
        orders.send(objection.encode())
        os._exit(0)
    folder = os.getcwd()
    os.chdir("/")
    for stream in (sys.stdout, sys.stderr):
        stream.flush()
    gc.collect()
    with_finalizers.extend(have_finalizers(gc.get_objects()))
    # A collection in a fork would otherwise copy every page.
    gc.freeze()
    mask = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals())
    while True:
        os.kill(os.getpid(), signal.SIGSTOP)
        # Not `os.fork`, whose hooks are for the fork that stays.
        between = LIBC.fork()
        if between == 0:
            if os.fork():
                os._exit(0)
            break
        LIBC.waitpid(between, None, 0)
    take_order(orders, blanks)
    os.chdir(folder)
    sys.modules["_nyx_site"].note_uncompiled()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def run_watched(preload: "Callable[[], None]", variables: "list[str]") -> str:
    """What it did that only shows from in here, and that a fork could not make up for."""
    usual: Any = type(os.environ)
    blanks = {name: os.environ[name] for name in variables}
    asked_for, listed = [], [""]

    def each_name(self: "Any") -> "Any":
        for listed[0] in usual.__iter__(self):
            yield listed[0]
        listed[0] = ""

    def look_up(self: "Any", name: str) -> object:
        # Going through all variables does no harm, unless the value is kept.
        if name in blanks and name != listed[0]:
            asked_for.append(name)
        return blanks[name] if name in blanks else usual.__getitem__(self, name)

    holders = {name: sys.getrefcount(blanks[name]) for name in blanks}
    # After this draw, the next 623 change only the last number of the state.
    random.random()
    seed = random.getstate()[1][:-1]
    os.environ.__class__ = type(usual.__name__, (usual,), {"__iter__": each_name, "__getitem__": look_up})
    try:
        preload()
    except BaseException:
        return f"reads ${asked_for[0]}" if asked_for else "failed"
    os.environ.__class__ = usual
    gc.collect()
    asked_for += [name for name in blanks if sys.getrefcount(blanks[name]) > holders[name]]
    if asked_for:
        return f"reads ${asked_for[0]}"
    if random.getstate()[1][:-1] != seed:
        return "seeds `random`, which a fork would seed again"
    timers = signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF
    return "left a timer running" if any(signal.getitimer(each)[0] for each in timers) else ""


def take_order(orders: "Any", blanks: "dict[str, tuple[int, int]]") -> None:
    restrict_self, ancillary, _, _ = orders.recvmsg(16, _socket.CMSG_SPACE(20))
    orders.close()
    *streams, ruleset, variables = descriptors = memoryview(ancillary[0][2]).cast("i").tolist()
    os.setsid()
    if LIBC.syscall(*map(ctypes.c_long, (int(restrict_self), ruleset, 0))):
        os._exit(127)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
    for entry in filter(None, os.pread(variables, 1 << 24, 0).split(b"\0")):
        name, _, value = entry.partition(b"=")
        address, size = blanks[name.decode()]
        ctypes.memmove(address, value.ljust(size, b"\0"), size)
        os.environb[name] = value
    for descriptor in descriptors:
        os.close(descriptor)


def have_finalizers(objects: "list[Any]") -> "list[Any]":
    kinds = {kind for kind in set(map(type, objects)) if hasattr(kind, "__del__")}
    return [each for each in objects if type(each) in kinds]


def has_work_left(thing: "Any") -> bool:
    kind = type(thing)
    if kind is types.GeneratorType:
        return thing.gi_frame is not None
    if kind in (io.FileIO, io.BufferedReader, io.StringIO, io.BytesIO):
        return False
    if kind in (io.TextIOWrapper, io.BufferedWriter):
        try:
            return not thing.closed and thing not in (sys.__stdin__, sys.__stdout__, sys.__stderr__)
        except ValueError:  # It was detached from its file.
            return False
    return True


def end(code: int, own_names: "dict[str, object]") -> None:
    """Taking modules apart is most of a short run. It is skipped unless an object has code to run then."""
    if "threading" in sys.modules:
        sys.modules["threading"]._shutdown()
    if any(map(has_work_left, with_finalizers)):
        gc.unfreeze()
        return
    atexit._run_exitfuncs()
    gc.collect()
    if any(map(has_work_left, have_finalizers(gc.get_objects()))):
        gc.unfreeze()
        return
    own_names.clear()
    for stream in (sys.stdout, sys.stderr):
        if stream and not getattr(stream, "closed", False):
            stream.flush()
    # It flushes what C code has printed.
    LIBC.exit(code)
