"""The `sitecustomize` of every Python in a sandbox, from 3.6 on. It decides which code is imported."""

import os
import sys


def is_within(path: str, folder: str) -> bool:
    return (path + "/").startswith(folder.rstrip("/") + "/")


def in_view(path: str) -> str:
    """An editable install points at the checkout. Through it, a baseline would test today's code."""
    checkout, view = os.environ["NYX_WORKSPACE"], os.environ["NYX_VIEW"]
    is_installed = is_within(sys.prefix, checkout) and is_within(path, sys.prefix)
    return view + path[len(checkout) :] if is_within(path, checkout) and not is_installed else path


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
        if any(is_within(place, folder) for place in places for folder in dropped) and name != __name__:
            del sys.modules[name]
    site.addsitedir(packages)


if "NYX_PACKAGES" in os.environ:
    import_only_from(os.environ["NYX_PACKAGES"])
elif "NYX_WORKSPACE" in os.environ:
    redirect_editable_installs()
