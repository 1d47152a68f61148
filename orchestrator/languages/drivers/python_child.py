"""Gives a harness's names to its `multiprocessing` children that are not forked. For Python 3.7 on.

Such a child looks its function up by name, and Python would run the main script again to define it.
Here that means `setup`, and then `invoke` as if all but its definitions stood under a `__main__` guard.
"""

import ast
import dis
import os
import re
import sys
import types

import _nyx_driver as driver  # type: ignore[import-not-found]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BINDINGS = (*_DEFINITIONS, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign, ast.AugAssign)
# Set while the harness is run again, so that a child which that starts cannot start another.
_LOADING = "NYX_HARNESS_LOADING"


def _bindings(node: ast.AST) -> "Iterator[ast.stmt]":
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _BINDINGS):
            yield child
        else:
            yield from _bindings(child)


def _globals(code: types.CodeType, *operations: str) -> "set[str]":
    names = {each.argval for each in dis.get_instructions(code) if each.opname in operations}
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return names.union(*(_globals(each, *operations) for each in inner))


def _definitions(source: bytes, filename: str) -> "list[types.CodeType]":
    """The functions and classes of `invoke`, and the statements that bind the names which they use."""
    tree = ast.parse(source, filename)
    tests = [node.test for node in tree.body if isinstance(node, ast.If)]
    if any(getattr(node, "id", "") == "__name__" for test in tests for node in ast.walk(test)):
        return [compile(tree, filename, "exec", driver.MAY_AWAIT)]
    statements, codes = list(_bindings(tree)), []
    futures = [each for each in statements if getattr(each, "module", "") == "__future__"]
    for statement in statements:
        tree.body = [*futures, statement]
        codes.append(compile(tree, filename, "exec", driver.MAY_AWAIT))
    kept = {at for at, each in enumerate(statements) if isinstance(each, (*_DEFINITIONS, ast.ImportFrom))}
    while True:
        used = {name for at in kept for name in _globals(codes[at], "LOAD_NAME", "LOAD_GLOBAL")}
        needed = {at for at, code in enumerate(codes) if used & _globals(code, "STORE_NAME")}
        if needed <= kept:
            return [codes[at] for at in sorted(kept)]
        kept |= needed


def _load(names: "dict[str, object]") -> None:
    if _LOADING in os.environ:
        raise RuntimeError("the code that defines it starts a process too: do that in `invoke`")
    os.environ[_LOADING] = "1"
    file = os.environ["NYX_HARNESS_FILE"]
    names["_nyx_pay"] = driver.payload(os.environ["NYX_HARNESS_PAYLOAD"])
    if file:
        names["__file__"] = file
    parts = [
        *map(driver.compiled, ("preload", "setup")),
        *_definitions(driver.read("invoke.code") or b"", file or "<invoke>"),
    ]
    runner = driver.PartRunner(names, parts)
    for part in parts:
        runner.run(part)
    del os.environ[_LOADING]


def look_up(name: str) -> object:
    """Run the harness only when the child needs it: a function of the project's own does not."""
    source = b"".join(driver.read(part + ".code") or b"" for part in ("preload", "setup", "invoke"))
    # Libraries probe `__main__` too, for names that the harness does not have.
    if name.startswith("__") or not re.search(rf"\b{re.escape(name)}\b", source.decode(errors="replace")):
        raise AttributeError(name)
    names = vars(sys.modules["__main__"])
    try:
        if "_nyx_pay" not in names:
            _load(names)
        return names[name]
    except BaseException as error:
        driver.open_notes()
        driver.note("unrun", f"a `multiprocessing` child could not load `{name}` of the harness: {error!r}")
        raise AttributeError(name) from error
