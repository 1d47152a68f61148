"""The `sitecustomize` of every Python in a sandbox, from 3.6 on.

It decides which code is imported, spares compiling it again, and notes coroutines that never ran.
"""

import _imp
import atexit
import gc
import marshal
import os
import sys
import types
import warnings

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

SCRATCH = os.path.dirname(__file__)
# Lines for the file of that name, that are still to be written.
uncompiled: "list[str]" = []


def is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def in_view(path: str) -> str:
    """An editable install points at the checkout. Through it, a baseline would test today's code."""
    checkout, view = os.environ["NYX_WORKSPACE"], os.environ["NYX_VIEW"]
    is_installed = is_within(sys.prefix, checkout) and is_within(path, sys.prefix)
    stays = is_installed or is_within(path, SCRATCH) or is_within(path, view)
    return view + path[len(checkout) :] if is_within(path, checkout) and not stays else path


def redirect_editable_installs() -> None:
    sys.path[:] = [in_view(entry) for entry in sys.path]
    tables = [getattr(finder, "_redirections", {}) for finder in sys.meta_path]
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):
            tables += [getattr(module, "MAPPING", {}), getattr(module, "NAMESPACES", {})]
    for table in tables:
        for name, target in table.items():
            table[name] = in_view(target) if isinstance(target, str) else [in_view(each) for each in target]


def import_only_from(packages: str) -> None:
    """Forget every other third-party package, so that a missing pin cannot be made up for by the host."""
    site = sys.modules["site"]
    theirs = [*site.getsitepackages(), site.getusersitepackages()]
    first = min([sys.path.index(folder) for folder in theirs if folder in sys.path] + [len(sys.path)])
    dropped, sys.path[first:] = sys.path[first:], []
    sys.meta_path[:] = [finder for finder in sys.meta_path if finder.__module__.startswith("_frozen")]
    for name, module in list(sys.modules.items()):
        places = [getattr(module, "__file__", None) or "", *vars(module).get("__path__", ())]
        if any(is_within(place, folder) for place in places for folder in dropped) and name not in (
            __name__,
            "_nyx_site",
        ):
            del sys.modules[name]
    site.addsitedir(packages)


def run_other_sitecustomize() -> None:
    """Run the `sitecustomize` that Python would have found without our additions to PYTHONPATH."""
    from importlib.machinery import PathFinder

    view, entries = os.environ.get("NYX_VIEW"), os.environ.get("PYTHONPATH", "").split(":")
    ours = len(entries) - 1 - entries[::-1].index(view) if view in entries else len(entries)
    path = [entry for entry in sys.path if entry != SCRATCH]
    for added in set(entries[ours:]) - set(map(os.path.abspath, entries[:ours])):
        if added in path:
            path.remove(added)
    spec = PathFinder.find_spec(__name__, path)
    if spec and spec.loader and spec.has_location:
        module = sys.modules[__name__] = type(sys)(__name__)
        vars(module).update(__spec__=spec, __file__=spec.origin, __loader__=spec.loader)
        if spec.submodule_search_locations:
            module.__path__ = spec.submodule_search_locations
        spec.loader.exec_module(module)


def watch_coroutines() -> None:
    """Note the first coroutine that never starts, be it dropped or still held at the exit."""
    noted: list[str] = []

    def note(name: str) -> None:
        if not noted:
            noted.append(name)
            with open(SCRATCH + "/notes", "a", encoding="utf-8") as notes:
                notes.write(f"unrun the coroutine `{name}` was never awaited, so its code did not run")
                notes.write(": use asyncio.run\n")

    def note_held() -> None:
        for each in gc.get_objects():
            if type(each) is types.CoroutineType:
                import inspect

                if inspect.getcoroutinestate(each) == inspect.CORO_CREATED:
                    note(each.__qualname__)

    # Python calls this for a dropped one. The warning would not do, since any library may filter it out.
    # Only 3.6 has nothing else.
    hook = "_warn_unawaited_coroutine" if sys.version_info[:2] != (3, 6) else "showwarning"
    usual = getattr(warnings, hook, id)

    def dropped(subject: "Any", *more: "Any") -> None:
        if hook != "showwarning":
            note(subject.__qualname__)
        elif str(subject).endswith("' was never awaited"):
            note(str(subject).split("'")[1])
        usual(subject, *more)

    setattr(warnings, hook, dropped)
    atexit.register(note_held)


def use_bytecode_cache() -> None:
    """Take code from the packs of `python_compiler.py`, and name the files that are in none."""
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader
    usual, folder, view = loader.source_to_code, os.environ.get("NYX_BYTECODE"), os.environ.get("NYX_VIEW")
    places: dict[bytes, tuple[str, int, int]] = {}

    def read_indexes() -> None:
        for name in (name for name in os.listdir(folder) if name.endswith(".pack")):
            with open(f"{folder}/{name}", "rb") as pack:
                index, start = marshal.load(pack).get(sys.version, {}), pack.tell()
            places.update((key, (pack.name, start + at, size)) for key, (at, size) in index.items())

    def look_up(key: bytes, source: bytes) -> "Any":
        nonlocal folder
        if folder:
            read_indexes()
            folder = None
        name, start, size = places[key]
        with open(name, "rb", buffering=0) as pack:
            pack.seek(start)
            its_source, code = marshal.loads(pack.read(size))
        return code if its_source == source else None

    def source_to_code(self: object, source: object, path: str, *more: object, **options: object) -> "Any":
        if type(source) is not bytes or type(path) is not str or options:
            return usual(self, source, path, *more, **options)
        key = _imp.source_hash(0, source)
        try:
            code = look_up(key, source)
            _imp._fix_co_filename(code, path)  # type: ignore[attr-defined]
            return code
        except Exception:
            uncompiled.append(f"{len(source)} {key.hex()} {path.replace(f'{view}/', '', 1)}\n")
            note_uncompiled()
        return usual(self, source, path, *more)

    loader.source_to_code = source_to_code


def note_uncompiled() -> None:
    """A warm process may leave no file, so its forks tell for it."""
    if uncompiled and not os.path.exists(SCRATCH + "/warm"):
        try:
            with open(SCRATCH + "/uncompiled", "ab") as file:
                file.write(os.fsencode("".join(uncompiled)))
        except OSError:  # The code may have used up its descriptors.
            pass
        uncompiled.clear()


# Under a name that another `sitecustomize` does not take over.
sys.modules["_nyx_site"] = sys.modules[__name__]
if hasattr(_imp, "source_hash") and not sys.flags.optimize:
    use_bytecode_cache()
watch_coroutines()
if "NYX_PACKAGES" in os.environ:
    import_only_from(os.environ["NYX_PACKAGES"])
    run_other_sitecustomize()
elif "NYX_WORKSPACE" in os.environ:
    redirect_editable_installs()
    try:
        run_other_sitecustomize()
    finally:
        # It may have put the checkout on the path too.
        redirect_editable_installs()
else:
    run_other_sitecustomize()
