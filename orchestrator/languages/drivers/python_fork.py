"""Runs a harness's `preload` once and forks each run from it, as `contract.Preload` says. From Python 3.8."""

import _socket
import atexit
import ctypes
import gc
import io
import os
import random
import resource
import signal
import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

LIBC = ctypes.PyDLL(None)
LIBC.getenv.restype = ctypes.c_void_p
WARM_PID = os.getpid()
PR_GET_TID_ADDRESS = 40
# CLONE_PARENT, CLONE_CHILD_CLEARTID and CLONE_CHILD_SETTID.
CLONE_FLAGS = 0x8000 | 0x200000 | 0x1000000 | signal.SIGCHLD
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
    fork_sibling = sibling_forker()
    while True:
        os.kill(os.getpid(), signal.SIGSTOP)
        if fork_sibling() == 0:
            break
    # What `os.fork` does, but all of it here, so that the warm process stays as it is.
    LIBC.PyOS_BeforeFork()
    LIBC.PyOS_AfterFork_Child()
    take_order(orders, blanks)
    os.chdir(folder)
    sys.modules["_nyx_site"].note_uncompiled()
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def sibling_forker() -> "Callable[[], int]":
    """Forks a child of our own parent, to whom the kernel then tells how it ends."""
    # The C library keeps our thread's id there, and has the kernel write a fork's in its place.
    thread_id = ctypes.POINTER(ctypes.c_int)()
    LIBC.prctl(PR_GET_TID_ADDRESS, ctypes.byref(thread_id))
    if not thread_id or thread_id[0] != WARM_PID:
        return fork_twice
    number = 56 if os.uname().machine == "x86_64" else 220
    # The two machines take it as the fourth or the fifth argument, and ignore the other.
    arguments = (*map(ctypes.c_long, (number, CLONE_FLAGS, 0, 0)), thread_id, thread_id)
    return lambda: LIBC.syscall(*arguments)


def fork_twice() -> int:
    """The same, at twice the cost."""
    between: int = LIBC.fork()
    if between:
        LIBC.waitpid(between, None, 0)
    elif LIBC.fork():
        os._exit(0)
    return between


def run_watched(preload: "Callable[[], None]", variables: "list[str]") -> str:
    """What it did that only shows from in here, and that a fork could not make up for."""
    watch = VariableWatch(variables)
    # After this draw, the next 623 change only the last number of the state.
    random.random()
    seed = random.getstate()[1][:-1]
    sys.addaudithook(on_event)
    try:
        preload()
    except BaseException:
        return watch.objection() or "failed"
    objection = watch.objection()
    if objection:
        return objection
    if random.getstate()[1][:-1] != seed:
        return "seeds `random`, which a fork would seed again"
    timers = signal.ITIMER_REAL, signal.ITIMER_VIRTUAL, signal.ITIMER_PROF
    return "left a timer running" if any(signal.getitimer(each)[0] for each in timers) else ""


class VariableWatch:
    """Tells if the preload depends on a variable that is blank until a run gives it its value."""

    def __init__(self, variables: "list[str]") -> None:
        self.blanks = {name: os.environb[name.encode()] for name in variables}
        self.asked_for: list[str] = []
        # Each variable's name, as the very object that going through all of them gave.
        self.listed: dict[int, object] = {}
        self.usual: Any = type(os.environ)
        self.mappings = os.environ, os.environb

        def each_name(mapping: "Any") -> "Any":
            for name in self.usual.__iter__(mapping):
                yield self.listed.setdefault(id(name), name)

        def look_up(mapping: "Any", name: "Any") -> object:
            value = self.usual.__getitem__(mapping, name)
            if os.fsdecode(name) in self.blanks and id(name) not in self.listed:
                self.asked_for.append(os.fsdecode(name))
            return value

        def show(mapping: "Any") -> object:
            list(mapping)
            return self.usual.__repr__(mapping)

        methods = {"__iter__": each_name, "__getitem__": look_up, "__repr__": show}
        for mapping in self.mappings:
            mapping.__class__ = type(self.usual.__name__, (self.usual,), methods)

    def objection(self) -> str:
        for mapping in self.mappings:
            mapping.__class__ = self.usual
        if self.asked_for:
            return f"reads ${self.asked_for[0]}"
        for name, blank in self.blanks.items():
            if os.environb.get(name.encode()) is not blank:
                return f"changes ${name}"
        # To copy all variables, as for a child process, does no harm unless a blank is kept.
        has_had_children = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
        if (self.listed or has_had_children) and is_copied(list(self.blanks.values())):
            return "keeps a copy of the variables, which lacks $NYX_CANARY"
        return ""


def is_copied(blanks: "list[bytes]") -> bool:
    """Whether any other text in memory holds the words with which each blank starts."""
    gc.unfreeze()
    gc.collect()
    holders, words = gc.get_objects(), blanks[0].rstrip(b"-")
    marks: dict[type, Any] = {str: words.decode(), bytes: words}
    own = {*map(id, blanks), *map(id, marks.values())}
    while holders:
        held = gc.get_referents(*holders)
        if any(marks[type(each)] in each and id(each) not in own for each in held if type(each) in marks):
            return True
        # The collector does not list those that hold only plain values.
        holders = [each for each in held if type(each) in (dict, tuple) and not gc.is_tracked(each)]
    return False


def on_event(event: str, arguments: "Any") -> None:
    if event in ("os.listdir", "os.scandir") and os.getpid() == WARM_PID:
        # Importing lists folders too, but then opens what it takes from them.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if "importlib" not in caller and not caller.startswith("_nyx"):
            follow_links(arguments[0])
    elif event in ("gc.get_objects", "gc.get_referrers"):
        # A payload may search the heap for what the preload made.
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if not caller.startswith("_nyx") and caller != "sitecustomize":
            gc.unfreeze()


def follow_links(folder: "Any") -> None:
    """A link stands where each fixture will be, and the supervisor sees which were followed."""
    try:
        for entry in os.scandir(folder):
            entry.is_file()
    except OSError:
        pass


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
    is_work_left = any(map(has_work_left, with_finalizers))
    with_finalizers.clear()
    if is_work_left:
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
