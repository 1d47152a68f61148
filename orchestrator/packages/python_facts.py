"""Prints the fields of `interpreter.Interpreter` for the Python that runs it, from 3.6 on."""

import json
import os
import platform
import re
import sys
import sysconfig


def system_version() -> "list[int] | None":
    try:
        is_musl = platform.libc_ver()[0] == "musl"
        text = platform.mac_ver()[0] or ("" if is_musl else os.confstr("CS_GNU_LIBC_VERSION"))
    except (OSError, ValueError):
        return None
    found = re.search(r"(\d+)\.(\d+)", text or "")
    return [int(part) for part in found.groups()] if found else None


def abis() -> "list[str]":
    if sys.implementation.name != "cpython":
        return ["_".join(sysconfig.get_config_var("SOABI").split("-")[:2])]
    flags = sys.abiflags
    if sysconfig.get_config_var("Py_GIL_DISABLED") and "t" not in flags:
        flags = "t" + flags
    # A debug build loads ordinary extensions too.
    return ["cp{}{}{}".format(*sys.version_info[:2], each) for each in (flags, flags.replace("d", ""))]


def machine() -> str:
    narrow = {"x86_64": "i686", "aarch64": "armv7l"} if sys.maxsize < 2**32 else {}
    return narrow.get(platform.machine(), platform.machine())


def markers() -> "dict[str, str]":
    """All but the kernel's release and version, which would outdate the cache at every update."""
    return {
        "implementation_name": sys.implementation.name,
        "implementation_version": "{}.{}.{}".format(*sys.implementation.version),
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_system": platform.system(),
        "python_full_version": platform.python_version().rstrip("+"),
        "python_version": "{}.{}".format(*sys.version_info),
        "sys_platform": sys.platform,
    }


if __name__ == "__main__":
    facts = {
        "implementation": sys.implementation.name,
        "version": sys.version_info[:3],
        "abis": abis(),
        "system": sys.platform,
        "machine": machine(),
        "system_version": system_version(),
        "markers": markers(),
    }
    print("\n" + json.dumps(facts))
