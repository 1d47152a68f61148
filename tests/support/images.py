"""Small images for the tests, put together from this machine's files. Nothing is pulled.

Debian's `python3`, `busybox-static` and `redis-tools` packages supply them. Each image is built once
and kept under a tag that changes with this file.
"""

import functools
import hashlib
import io
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import msgspec
from filelock import FileLock

from nyx_orch.backends.docker.engine import find_engine
from nyx_orch.backends.docker.images import inspect_image
from nyx_orch.backends.errors import BackendUnavailable
from support.host import lacking

_SYSTEM_PATH = "/usr/bin:/bin"
_TOOLS = """bash basename cat chmod chown cp cut date dd dirname du echo env false find grep head id kill ln
ls mkdir mkfifo mktemp mv nohup od printenv printf pwd readlink realpath rm rmdir sed seq setsid sh
sha256sum sleep sort stat tail tee test timeout touch tr true truncate uname uniq wc whoami xargs yes"""
_UNWANTED_PYTHON = re.compile(r"/(config-[^/]*|test|distutils|lib2to3|pydoc_data|ensurepip|idlelib|tkinter)/")
_TEXT_FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
}


@functools.cache
def engine():
    """An engine that answers, or a skip."""
    try:
        found = find_engine()
        found.require_server()
    except BackendUnavailable as unavailable:
        lacking(unavailable.reason)
    return found


def python_image():
    """sh, bash, the common coreutils, and python3 (also as `python`) with its standard library."""
    return _image("python", _python_files, 'CMD ["python3"]')


def shell_image():
    """BusyBox alone: sh, nc, httpd, wget and so on. No Python, and no C library."""
    return _image("shell", _busybox_files, 'CMD ["sh"]')


def redis_image():
    """redis-server on port 6379, redis-cli and BusyBox."""
    command = 'CMD ["redis-server", "--protected-mode", "no"]'
    return _image("redis", _redis_files, command, "EXPOSE 6379", "WORKDIR /data")


def bare_image():
    """One program, /usr/bin/busybox, and no shell or other tool under its own name."""
    return _image("bare", lambda: {"usr/bin/busybox": _program("busybox", "busybox-static")})


@functools.cache
def _image(name, list_files, *instructions):
    tag = f"nyx-orch-test-{name}:{hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]}"
    with FileLock(Path(tempfile.gettempdir(), f"nyx-orch-test-{name}-{os.getuid()}.lock")):
        if inspect_image(engine(), tag) is None:
            changes = [
                f"--change={line}" for line in (f"ENV PATH=/usr/local/bin:{_SYSTEM_PATH}", *instructions)
            ]
            engine().run(f"importing {tag}", ["import", *changes, "-", tag], 300, _archive(list_files()))
    return tag


# Each of these maps a path in the image to a file of this machine (a Path) or a link's target (a str).


def _python_files():
    python = _program("python3", "python3")
    ask = [python, "-I", "-c", "import os; print(os.path.dirname(os.__file__))"]
    library = Path(subprocess.check_output(ask, text=True).strip())
    files = {f"usr/bin/{name}": Path(found) for name in _TOOLS.split() if (found := _which(name))}
    files |= {"usr/bin/python3": python, "usr/bin/python": "python3"}
    modules = [
        path for path in library.rglob("*") if path.is_file() and not _UNWANTED_PYTHON.search(str(path))
    ]
    linked = [path for path in (*files.values(), *modules) if path in files.values() or path.suffix == ".so"]
    # The backends' own tests bring msgspec along.
    linked.append(Path(msgspec._core.__file__))
    return files | {str(path)[1:]: path for path in modules} | _libraries(linked)


def _busybox_files():
    busybox = _program("busybox", "busybox-static")
    names = subprocess.check_output([busybox, "--list"], text=True).split()
    return (
        {f"usr/bin/{name}": "busybox" for name in names}
        | {"usr/bin/busybox": busybox}
        | _libraries([busybox])
    )


def _redis_files():
    # The server is this program under another name. The `redis-server` package would also start one.
    programs = {
        "usr/bin/redis-server": _program("redis-check-rdb", "redis-tools"),
        "usr/bin/redis-cli": _program("redis-cli", "redis-tools"),
    }
    return _busybox_files() | programs | _libraries(programs.values())


def _which(name):
    return shutil.which(name, path=_SYSTEM_PATH)


def _program(name, package):
    return Path(_which(name) or lacking(f"there is no {name} for a test image: install {package}"))


def _libraries(programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    return {path[1:]: Path(path) for path in re.findall(r"(/\S+) \(0x", listing)}


def _archive(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", dereference=True) as archive:

        def add(name, data=b"", **fields):
            entry = tarfile.TarInfo(name)
            for field, value in {"size": len(data), **fields}.items():
                setattr(entry, field, value)
            archive.addfile(entry, io.BytesIO(data))

        for name in ("tmp", "data"):
            add(name, type=tarfile.DIRTYPE, mode=0o1777)
        for name, text in _TEXT_FILES.items():
            add(name, text.encode())
        for name, source in {"bin": "usr/bin", **files}.items():
            if isinstance(source, str):
                add(name, type=tarfile.SYMTYPE, linkname=source)
            else:
                # Python trusts a .pyc only while its source keeps its time.
                add(name, source.read_bytes(), mode=0o755, mtime=int(source.stat().st_mtime))
    return packed.getvalue()
