"""Runs a Python harness, on any Python from 3.6. It imports little, since every run pays for that."""

import _ast
import os
import stat
import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SCRATCH = os.path.dirname(__file__)
OWN_PID = NOTES = -1
SOURCES: "dict[str, str]" = {}
LOOKED_AT = set(sys.modules)
PACKAGES: "list[str]" = []
# From Python 3.8 on.
MAY_AWAIT: int = getattr(_ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
CO_COROUTINE = 0x80


def open_notes() -> None:
    """Early, since later the code may have used up its descriptors."""
    global OWN_PID, NOTES
    OWN_PID, NOTES = os.getpid(), os.open(SCRATCH + "/notes", os.O_WRONLY | os.O_CREAT | os.O_APPEND)


def note(key: str, text: object) -> None:
    if os.getpid() == OWN_PID:
        # Cut between words: half of a secret could no longer be redacted.
        line = " ".join([key, *str(text).split(), ""])[:1000].rpartition(" ")[0] + "\n"
        os.write(NOTES, line.encode("utf-8", "backslashreplace"))


def read(name: str) -> "bytes | None":
    try:
        with open(f"{SCRATCH}/{name}", "rb", buffering=0) as file:
            return file.read()
    except FileNotFoundError:
        return None


def compiled(part: str, filename: "str | None" = None) -> types.CodeType:
    source, filename = read(part + ".code") or b"", filename or f"<{part}>"
    SOURCES[filename] = source.decode("utf-8", "replace").replace("_nyx_pay", "@PAYLOAD")
    if filename == "<invoke>":
        # As at a prompt, so that the value of each statement goes to `sys.displayhook`.
        tree: Any = compile(source, filename, "exec", _ast.PyCF_ONLY_AST | MAY_AWAIT, dont_inherit=True)
        code = compile(_ast.Interactive(tree.body), filename, "single", MAY_AWAIT, dont_inherit=True)
    else:
        # An event loop could not be forked.
        code = compile(source, filename, "exec", 0 if part == "preload" else MAY_AWAIT, dont_inherit=True)
    assert isinstance(code, types.CodeType)
    return code


class PartRunner:
    """Runs the parts of a harness in one scope. Those that use `await` share one event loop."""

    def __init__(self, names: "dict[str, Any]", parts: "list[types.CodeType]") -> None:
        self.names = names
        self.loop: Any = None
        if any(part.co_flags & CO_COROUTINE for part in parts):
            import asyncio

            self.loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self.loop)

    def run(self, part: types.CodeType) -> None:
        result = eval(part, self.names)
        if part.co_flags & CO_COROUTINE:
            self.loop.run_until_complete(result)

    def tasks(self) -> "set[Any]":
        """Those that have not ended."""
        return set(sys.modules["asyncio"].all_tasks(self.loop)) if self.loop else set()

    def note_unfinished(self, earlier: "set[Any]") -> None:
        """A task that is left behind may never reach the bug. One that was cancelled gets a moment to end."""
        left = self.tasks() - earlier
        try:
            if left:
                self.loop.run_until_complete(sys.modules["asyncio"].wait(left, timeout=0.1))
        except BaseException:  # Such as a task's SystemExit. It has not been cancelled, so it is noted.
            pass
        for task in (each for each in left if not each.cancelled()):
            name = getattr(task.get_coro(), "__qualname__", "")
            note("unrun", f"`invoke` ended before the task `{name}` did: await it, or cancel it")


def note_if_unstarted(value: "Any") -> None:
    """A generator that nothing iterates has run none of its code."""
    if type(value) is types.GeneratorType:
        import inspect

        is_unstarted = inspect.getgeneratorstate(value) == inspect.GEN_CREATED
    else:
        frame = value.ag_frame if type(value) is types.AsyncGeneratorType else None
        is_unstarted = frame is not None and frame.f_lineno == frame.f_code.co_firstlineno
    if is_unstarted:
        note("unrun", f"the generator `{value.__qualname__}` was never iterated, so its code did not run")


def payload(kind: str) -> "str | bytes":
    data = read("payload") or b""
    return data.decode("utf-8", "surrogateescape") if kind == "text" else data


class SpawnHook:
    """An import hook that gives `multiprocessing` the module `_nyx_main` as the main one of its children."""

    def __init__(self, payload_kind: str, file: "str | None") -> None:
        self.variables = {"NYX_HARNESS_PAYLOAD": payload_kind, "NYX_HARNESS_FILE": file or ""}

    def find_spec(self, name: str, path: "Any" = None, target: object = None) -> "Any":
        if name != "multiprocessing.spawn":
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_patch(module: "Any") -> None:
            load(module)
            self.patch(module)

        spec.loader.exec_module = load_and_patch
        return spec

    def patch(self, spawn: "Any") -> None:
        usual = spawn.get_preparation_data

        def preparation(name: str) -> "dict[str, object]":
            if sys.version_info[:2] == (3, 6):
                note("unrun", "a harness needs Python 3.7 or later for `multiprocessing` without fork")
            os.environ.update(self.variables)
            data = {key: value for key, value in usual(name).items() if key != "init_main_from_path"}
            return dict(data, init_main_from_name="_nyx_main")

        spawn.get_preparation_data = preparation


def system_error(error: "BaseException | None") -> "str | None":
    """The name of the errno behind it. Libraries wrap the error that the system gave them."""
    import errno

    for _ in range(20):
        if error is None:
            break
        if isinstance(error, OSError) and isinstance(error.errno, int) and error.errno in errno.errorcode:
            return errno.errorcode[error.errno]
        reason = getattr(error, "reason", None)
        error = reason if isinstance(reason, BaseException) else error.__cause__ or error.__context__
    return None


def report(error: BaseException) -> int:
    """Print it as Python would, and give the exit code."""
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return (error.code or 0) % 256
        print(error.code, file=sys.stderr)
        return 1
    try:
        import linecache
        import traceback

        for filename, source in SOURCES.items():
            linecache.cache[filename] = (len(source), None, source.splitlines(True), filename)
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename == __file__:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
    except Exception:  # Out of memory or descriptors, or the view shadows one of those modules.
        os.write(2, ascii(error).encode())
    return 1


def is_called(error: BaseException, name: str) -> bool:
    """Whether `except name` would catch it. That covers aliases, such as `re.error` and `socket.timeout`."""
    parts = name.split(".") if "." in name else ["builtins", name]
    try:
        found: Any = sys.modules[parts[0]]
        for part in parts[1:]:
            found = getattr(found, part)
    except Exception:
        # A bare name may be an alias in the exception's own module.
        found = getattr(sys.modules.get(type(error).__module__), "__dict__", {}).get(name)
    return any(found is kind for kind in type(error).__mro__[:-1])


def names_of(error: BaseException) -> "list[str]":
    classes = type(error).__mro__[:-1]
    packages = [(kind.__module__, kind.__module__.split(".")[0]) for kind in classes]
    names = [kind.__name__ for kind in classes]
    names += [name for name in (read("exceptions") or b"").decode().split() if is_called(error, name)]
    names += [f"{module}.{kind.__name__}" for i, kind in enumerate(classes) for module in set(packages[i])]
    return list(dict.fromkeys(names))


def members(error: BaseException, depth: int = 0) -> "list[BaseException]":
    """What an exception group holds, at any depth. The class is known by name, since it has a backport."""
    if depth > 20 or all(kind.__name__ != "BaseExceptionGroup" for kind in type(error).__mro__):
        return [error]
    return [each for inner in getattr(error, "exceptions", ()) for each in members(inner, depth + 1)]


def note_raised(error: BaseException) -> None:
    note("raised", " ".join(names_of(error)))
    inside = [each for each in members(error) if each is not error]
    for each in {type(each): each for each in inside}.values():
        note("member", " ".join(names_of(each)))
    note("errno", next(filter(None, map(system_error, [*inside, error])), ""))
    try:
        said = getattr(error, "stderr", None) or ""
        said = said.decode("utf-8", "replace") if isinstance(said, bytes) else said
        note("message", " ".join([str(error), *said.splitlines()[-3:]]))
    except Exception:  # Its `__str__` is the target's code too.
        note("message", "")


def find_packages() -> None:
    """Add the versions of the installed packages that were imported since the last look."""
    imported: dict[str, set[str]] = {}
    # The length is asked first since a fork has to copy each page that it touches.
    for name in sorted(set(sys.modules) - LOOKED_AT) if len(sys.modules) != len(LOOKED_AT) else ():
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        folder, found, _ = str(file).partition("-packages/")
        if found:
            imported.setdefault(folder + found, set()).add(name.split(".")[0])
        LOOKED_AT.add(name)
    for folder, names in imported.items():
        for entry in (entry for entry in os.listdir(folder) if entry.endswith(".dist-info")):
            with open(f"{folder}{entry}/RECORD", encoding="utf-8", errors="replace") as record:
                if any(line.split(",")[0].split("/")[0].split(".")[0] in names for line in record):
                    PACKAGES.append(entry[: -len(".dist-info")].replace("-", " ", 1))


def note_packages() -> None:
    find_packages()
    for package in PACKAGES:
        note("package", package)


def keep_evidence() -> None:
    """Copy the files that conditions look for, since `teardown` may tidy them away."""
    for number, path in enumerate(os.fsdecode(read("keep") or b"").splitlines()):
        try:
            if os.path.realpath(os.path.dirname(path)) != os.path.dirname(path):
                note("unkept", number)
            elif stat.S_ISREG(os.lstat(path).st_mode):
                with open(path, "rb") as file, open(f"{SCRATCH}/kept-{number}", "wb") as copy:
                    copy.write(file.read(1 << 27))
        except (FileNotFoundError, NotADirectoryError):
            pass
        except Exception:
            note("unkept", number)


def main(folder: str = "") -> int:
    """`folder` is that of a harness which is a file."""
    harness = sys.modules["__main__"] = type(sys)("__main__")
    names = vars(harness)
    sys.argv, sys.path[0] = ["harness"], folder or os.getcwd()
    variables = read("warm")
    if variables is None:
        open_notes()
        return run(names, "preload")
    import _nyx_fork  # type: ignore[import-not-found]

    def preload() -> None:
        exec(compiled("preload"), names)
        # Each fork would do these for itself.
        import linecache  # noqa: F401
        import traceback  # noqa: F401

        find_packages()

    _nyx_fork.serve(preload, variables.decode().split())
    open_notes()
    code = run(names, "")
    _nyx_fork.end(code, names)
    return code


def run(names: "dict[str, Any]", preload_part: str) -> int:
    payload_kind, _, file = os.fsdecode(read("about") or b"").partition(" ")
    if file:
        sys.argv[0] = names["__file__"] = file
    names["_nyx_pay"] = payload(payload_kind)
    note("version", sys.version.split()[0])
    note("interpreter", sys.executable)
    hook = SpawnHook(payload_kind, file)
    sys.meta_path.insert(0, hook)
    if "multiprocessing.spawn" in sys.modules:
        hook.patch(sys.modules["multiprocessing.spawn"])

    try:
        setup, invoke, teardown = compiled("setup"), compiled("invoke", file), compiled("teardown")
        if preload_part:
            exec(compiled(preload_part), names)
        runner = PartRunner(names, [setup, invoke, teardown])
        runner.run(setup)
    except BaseException as error:
        return report(error)

    sys.displayhook, of_setup, tasks_of_setup = note_if_unstarted, set(names), runner.tasks()
    note("began", "")
    failure = None
    try:
        runner.run(invoke)
        for name in set(names) - of_setup:
            note_if_unstarted(names.get(name))
    except BaseException as error:
        failure = error
    note("stopped", "")
    runner.note_unfinished(tasks_of_setup)
    code = report(failure) if failure is not None else 0
    if failure is not None and code:
        note_raised(failure)
    note("code", code)

    for record in (note_packages, keep_evidence):
        try:  # noqa: SIM105
            record()
        except Exception:  # Neither may change how the harness ends.
            pass
    try:
        runner.run(teardown)
    except BaseException as error:
        return report(error) or code
    return code
