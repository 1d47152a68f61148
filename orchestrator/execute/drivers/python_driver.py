"""Runs a Python harness, on any Python from 3.6. It imports nothing that the start has not loaded already."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType

SCRATCH = os.path.dirname(__file__)
OWN_PID = os.getpid()
# Opened now: later the code may have used up its descriptors.
NOTES = os.open(SCRATCH + "/notes", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
SOURCES: "dict[str, str]" = {}
PRELOADED = set(sys.modules)


class Compiled(Exception):
    """Carries code that has not begun to run."""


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


def compiled(part: str, filename: "str | None" = None) -> "object":
    source, filename = read(part + ".code") or b"", filename or f"<{part}>"
    SOURCES[filename] = source.decode("utf-8", "replace").replace("_nyx_pay", "@PAYLOAD")
    if not source:
        return source
    return compiled_by_exec(source, filename) or compile(source, filename, "exec", dont_inherit=True)


def compiled_by_exec(source: bytes, filename: str) -> "object":
    """What `compile` would give, or None. It is spared for its first call, which builds all of `ast`.

    That takes a tenth as long as Python's start. `exec` needs none of it, and a tracer stops the code
    before its first instruction. Any error or warning is left for `compile` to give, with the file's name.
    """
    if sys.implementation.name != "cpython" or sys.gettrace():
        return None
    names: dict[str, object] = {}

    def stop(frame: "FrameType", event: str, argument: object) -> None:
        if frame.f_globals is names:
            raise Compiled(frame.f_code)

    filters = sys.modules["_warnings"].filters
    filters.insert(0, ("error", None, Warning, None, 0))
    try:
        sys.settrace(stop)
        exec(source, names)
    except Compiled as stopped:
        sys.modules["_imp"]._fix_co_filename(stopped.args[0], filename)
        return stopped.args[0]
    except Exception:
        sys.settrace(None)
    finally:
        del filters[0]
    return None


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


def note_raised(error: BaseException) -> None:
    classes = type(error).__mro__[:-1]
    packages = [(kind.__module__, kind.__module__.split(".")[0]) for kind in classes]
    names = [kind.__name__ for kind in classes] + (["IOError"] if isinstance(error, OSError) else [])
    names += [f"{module}.{kind.__name__}" for i, kind in enumerate(classes) for module in set(packages[i])]
    note("raised", " ".join(names))
    note("errno", system_error(error) or "")
    try:
        said = getattr(error, "stderr", None) or ""
        said = said.decode("utf-8", "replace") if isinstance(said, bytes) else said
        note("message", " ".join([str(error), *said.splitlines()[-3:]]))
    except Exception:  # Its `__str__` is the target's code too.
        note("message", "")


def note_packages() -> None:
    """The versions of the installed packages that were imported."""
    imported: dict[str, set[str]] = {}
    for name in sorted(set(sys.modules) - PRELOADED):
        file = getattr(sys.modules.get(name), "__dict__", {}).get("__file__")
        folder, found, _ = str(file).partition("-packages/")
        if found:
            imported.setdefault(folder + found, set()).add(name.split(".")[0])
    for folder, names in imported.items():
        for entry in (entry for entry in os.listdir(folder) if entry.endswith(".dist-info")):
            with open(f"{folder}{entry}/RECORD", encoding="utf-8", errors="replace") as record:
                if any(line.split(",")[0].split("/")[0].split(".")[0] in names for line in record):
                    note("package", entry[: -len(".dist-info")].replace("-", " ", 1))


def keep_evidence() -> None:
    """Copy the files that conditions look for, since `teardown` may tidy them away."""
    for number, path in enumerate(os.fsdecode(read("keep") or b"").splitlines()):
        if os.path.isfile(path) and os.path.realpath(path) == path:
            with open(path, "rb") as file, open(f"{SCRATCH}/kept-{number}", "wb") as copy:
                copy.write(file.read(1 << 27))


def main(payload_kind: str, file: "str | None" = None) -> int:
    harness = type(sys)("__main__")
    sys.modules["__main__"] = harness
    sys.argv = [file or "harness"]
    sys.path[0] = os.path.dirname(file) if file else os.getcwd()
    names = vars(harness)
    if file:
        names["__file__"] = file
    payload = read("payload") or b""
    names["_nyx_pay"] = payload.decode("utf-8", "surrogateescape") if payload_kind == "text" else payload
    note("version", sys.version.split()[0])

    try:
        setup, invoke, teardown = compiled("setup"), compiled("invoke", file), compiled("teardown")
        exec(setup, names)  # type: ignore[arg-type]
    except BaseException as error:
        return report(error)

    note("began", "")
    failure = None
    try:
        exec(invoke, names)  # type: ignore[arg-type]
    except BaseException as error:
        failure = error
    note("stopped", "")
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
        exec(teardown, names)  # type: ignore[arg-type]
    except BaseException as error:
        return report(error) or code
    return code
