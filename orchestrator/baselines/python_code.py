"""What an undo can know of Python source: whether it still compiles, and where its definitions are."""

import ast
import builtins
import re
import symtable
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache

from nyx_orch.orchestrator.baselines.merge import reindented
from nyx_orch.orchestrator.spec.parse.unified_diff import split_lines

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_ALWAYS_KNOWN = {*dir(builtins), "__file__", "__path__", "__class__", "__annotations__", "WindowsError"}
# What the compiler raises for text that is no Python, or is nested too deeply.
_UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
_CHECK = re.compile(r"check|valid|verify|ensure|assert|reject|require|guard")
# Shorter text may well stand in another check too.
_LEAST_MESSAGE = 12


@dataclass(frozen=True)
class _Definition:
    """A function, class, assignment or import of a module or class."""

    node: ast.stmt
    start: int
    end: int
    lines: list[str]


def breaks(today: str, undone: str) -> bool:
    """Whether it no longer compiles, or uses a name that is gone. Such code proves nothing by failing."""
    before = _undefined_names(today)
    after = _undefined_names(undone)
    return before is not None and (after is None or not after <= before)


def changed_definitions(one: str, other: str) -> list[str]:
    """The functions and constants that both have, in different forms."""
    others = _definitions(other)
    return [
        name
        for name, each in _definitions(one).items()
        if name in others
        and name not in ("__version__", "__all__")
        and isinstance(each.node, (*_FUNCTIONS, ast.Assign, ast.AnnAssign))
        and ast.dump(without_docstring(each.node)) != ast.dump(without_docstring(others[name].node))
    ]


def with_old_definitions(before: str, names: Collection[str], today: str) -> str:
    """`today`, with the old form of these functions and constants.

    What the fix added stays, since later code may use it. What it removed comes back where it is needed.
    """
    old, now = _definitions(before), _definitions(today)
    changed = [name for name in names if name in now]
    lines = split_lines(today)
    for name in sorted(set(changed), key=lambda name: -now[name].start):
        lines[now[name].start : now[name].end] = _old_form(old[name], now[name])
    text = "".join(lines)
    for _ in old:
        if (completed := _with_one_more(text, old, today)) is None:
            break
        text = completed
    return text


def without_new_guards(before: str, after: str, today: str) -> str:
    """`today`, without the checks that a fix added. Each is known by its condition, or by its message."""
    old = {sign for guard in _guards(before) for sign in _signs(guard)}
    new = {sign for guard in _guards(after) for sign in _signs(guard)} - old
    lines, done = split_lines(today), len(today)
    blocks = (block for node in _nodes(today) for block in vars(node).values() if isinstance(block, list))
    alone = {block[0] for block in blocks if len(block) == 1 and isinstance(block[0], ast.stmt)}
    for guard in sorted(_guards(today), key=lambda guard: -guard.lineno):
        margin = lines[guard.lineno - 1][: guard.col_offset]
        is_own_line = not margin.strip() and not lines[guard.lineno - 1].lstrip().startswith("elif")
        if new & _signs(guard) and is_own_line and (guard.end_lineno or 0) < done:
            lines[guard.lineno - 1 : guard.end_lineno] = [f"{margin}pass\n"] if guard in alone else []
            done = guard.lineno
    return "".join(lines)


@lru_cache(maxsize=32)
def docstring_lines(text: str) -> set[int]:
    """From 0. Not the lines that hold their quotes."""
    return {
        line
        for node in _nodes(text)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        for line in range(node.lineno, (node.end_lineno or 0) - 1)
    }


def _guards(text: str) -> Iterator[ast.If | ast.Expr]:
    """Each `if` that refuses, and each call that is made only for what it may raise."""
    for node in _nodes(text):
        match node:
            case ast.If(_, [*_, ast.Raise() | ast.Return() | ast.Continue()], []):
                yield node
            case ast.Expr(ast.Call(ast.Name(name) | ast.Attribute(_, name))) if _CHECK.search(name):
                yield node


def _signs(guard: ast.If | ast.Expr) -> set[str]:
    if isinstance(guard, ast.Expr):
        return {ast.dump(guard)}
    said = ast.walk(guard.body[-1]) if isinstance(guard.body[-1], ast.Raise) else ()
    texts = (each.value for each in said if isinstance(each, ast.Constant) and isinstance(each.value, str))
    return {ast.dump(guard), ast.dump(guard.test), *(each for each in texts if len(each) >= _LEAST_MESSAGE)}


def _nodes(text: str) -> Iterator[ast.AST]:
    return ast.walk(tree) if (tree := parsed(text)) else iter(())


def _old_form(was: _Definition, now: _Definition) -> list[str]:
    """The old body under the signature that today's callers use. If that does not fit, the whole of it."""
    old, new = was.node, now.node
    if isinstance(old, _FUNCTIONS) and isinstance(new, _FUNCTIONS) and _parameters(old) <= _parameters(new):
        old_body, new_body = _first_line(_code(old)[0]) - was.start, _first_line(_code(new)[0]) - now.start
        if old.body[0].lineno > old.lineno and new.body[0].lineno > new.lineno:
            body = reindented(was.lines[old_body:], was.lines[old_body:][:1], now.lines[new_body:][:1])
            return [*now.lines[:new_body], *split_lines(body)]
    return split_lines(reindented(was.lines, was.lines[:1], now.lines[:1]))


def _with_one_more(text: str, old: dict[str, _Definition], today: str) -> str | None:
    """With one old import, helper or method that it uses and lacks. None if it lacks none."""
    now, lines = _definitions(text), split_lines(text)
    missing = (_undefined_names(text) or set()) - (_undefined_names(today) or set())
    for name, was in old.items():
        owner, _, own = name.rpartition(".")
        if not owner and name in missing:
            if user := next((each for each in now.values() if own in _names_in(each.node)), None):
                return "".join([*lines[: user.start], *was.lines, *lines[user.start :]])
        elif owner in now and name not in now and own in _names_in(now[owner].node) - _attributes(today):
            last = next(each for key, each in reversed(now.items()) if key.rpartition(".")[0] == owner)
            method = reindented(was.lines, was.lines[:1], last.lines[:1])
            return "".join([*lines[: last.end], "\n", method, *lines[last.end :]])
    return None


def _definitions(text: str) -> dict[str, _Definition]:
    """By dotted name, in order. Of two with one name, such as overloads, the later counts."""
    tree, lines = parsed(text), split_lines(text.removesuffix("\n") + "\n")
    return {
        name: _Definition(node, _first_line(node), end, lines[_first_line(node) : end])
        for name, node in _named(tree.body if tree else [], "")
        if (end := node.end_lineno)
    }


def _named(body: list[ast.stmt], prefix: str) -> Iterator[tuple[str, ast.stmt]]:
    for node in body:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                # A property's setter has the name of its getter.
                kinds = [each.attr for each in node.decorator_list if isinstance(each, ast.Attribute)]
                yield (
                    prefix + name + "".join(f" ({kind})" for kind in kinds if kind in ("setter", "deleter")),
                    node,
                )
            case ast.ClassDef(name):
                yield prefix + name, node
                yield from _named(node.body, f"{prefix}{name}.")
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                yield prefix + name, node
            case ast.Import(names) | ast.ImportFrom(_, names):
                yield from ((prefix + (each.asname or each.name.partition(".")[0]), node) for each in names)


def _first_line(node: ast.stmt) -> int:
    """From 0, with its decorators."""
    return min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))]) - 1


def without_docstring(node: ast.stmt) -> ast.AST:
    if isinstance(node, _FUNCTIONS):
        return ast.Module([*_code(node), *map(ast.Expr, [*node.args.defaults, *node.decorator_list])], [])
    return node


def _code(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[ast.stmt]:
    return function.body[1:] if ast.get_docstring(function) and function.body[1:] else function.body


def _parameters(function: ast.FunctionDef | ast.AsyncFunctionDef) -> set[str]:
    return {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}


def _names_in(node: ast.AST) -> set[str]:
    found = (each for each in ast.walk(node) if isinstance(each, ast.Name | ast.Attribute))
    return {each.id if isinstance(each, ast.Name) else each.attr for each in found}


def _attributes(text: str) -> set[str]:
    return _names_in(tree) if (tree := parsed(text)) else set()


@lru_cache(maxsize=32)
def parsed(text: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.removeprefix("\ufeff"))
    except _UNREADABLE:
        return None


@lru_cache(maxsize=32)
def _undefined_names(text: str) -> set[str] | None:
    """The globals that it reads and nowhere sets. None if it does not compile."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tables = [symtable.symtable(text.removeprefix("\ufeff"), "<undo>", "exec")]
    except _UNREADABLE:
        return None
    read, bound = set(), set(_ALWAYS_KNOWN)
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            if table is tables[0] or symbol.is_global():
                if symbol.is_assigned() or symbol.is_imported() or symbol.is_namespace():
                    bound.add(symbol.get_name())
                elif symbol.is_referenced():
                    read.add(symbol.get_name())
    return read - bound
