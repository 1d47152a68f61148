"""Write a tar of the running Python to stdout, cut down to what the agent imports.

The result holds its own loader and libraries, so it runs in any image, even one with no C library:
`ld.so --library-path lib bin/python`.
"""

import ctypes
import importlib.util
import io
import marshal
import os
import sys
import tarfile
from pathlib import Path
from typing import Any

# What our containers import, and two that Python itself wants late: `linecache` and `warnings`.
MODULES = (
    *("__future__", "atexit", "collections", "collections.abc", "contextlib", "ctypes", "errno", "fcntl"),
    *("functools", "json", "linecache", "marshal", "mmap", "os", "pathlib", "resource", "selectors"),
    *("signal", "socket", "stat", "struct", "tempfile", "threading", "time", "typing", "warnings"),
)

_AT_BASE = 7


class _LoadedObject(ctypes.Structure):
    """The start of `struct dl_phdr_info`."""

    _fields_ = (("address", ctypes.c_ulong), ("path", ctypes.c_char_p))


def main() -> None:
    for name in MODULES:
        importlib.import_module(name)
    files = {"bin/python": Path("/proc/self/exe").read_bytes(), **_modules(), **_libraries()}
    with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))


def _modules() -> dict[str, bytes]:
    source = Path(os.__file__).parent
    target = f"{sys.platlibdir}/python{sys.version_info.major}.{sys.version_info.minor}"
    # Python looks for this folder to find its home, even if all its extensions are built in.
    files = {f"{target}/lib-dynload/.keep": b""}
    for name, module in list(sys.modules.items()):
        if (extension := Path(getattr(module, "__file__", None) or "")).suffix == ".so":
            files[f"{target}/lib-dynload/{extension.name}"] = extension.read_bytes()
        # By name, since a module may have put another in its own place, as `collections.abc` does.
        for path in (f"{name.replace('.', '/')}{ending}" for ending in (".py", "/__init__.py")):
            if (source / path).is_file():
                code = compile((source / path).read_bytes(), path, "exec")
                files[f"{target}/{path}c"] = importlib.util.MAGIC_NUMBER + bytes(12) + marshal.dumps(code)
    return files


def _libraries() -> dict[str, bytes]:
    libc = ctypes.CDLL(None)
    libc.getauxval.restype = ctypes.c_ulong
    loader = libc.getauxval(_AT_BASE)
    if not loader:
        sys.exit("this Python is linked statically")
    files = {}

    def note(found: Any, _size: int, _data: int) -> int:
        path = Path(os.fsdecode(found.contents.path or b""))
        if found.contents.address == loader:
            files["ld.so"] = path.read_bytes()
        elif path.is_absolute() and ".so" in path.name and path.parent.name != "lib-dynload":
            files[f"lib/{path.name}"] = path.read_bytes()
        return 0

    visitor = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(_LoadedObject), ctypes.c_size_t, ctypes.c_void_p)
    libc.dl_iterate_phdr(visitor(note), None)
    return files


if __name__ == "__main__":
    main()
