"""The tests of one Python file, read from its source. Nothing of it runs."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from nyx_orch.orchestrator.baselines.python_code import parsed, without_docstring

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_WORD = re.compile(r"[^\W_]+")


@dataclass(frozen=True)
class TestSource:
    node: ast.FunctionDef | ast.AsyncFunctionDef
    # The classes that it is in, and what it can name: the definitions of those and of its module.
    classes: tuple[ast.ClassDef, ...]
    scope: dict[str, ast.stmt]

    @cached_property
    def form(self) -> tuple[str, ...]:
        """What it checks: its code and its rows, wherever those are listed. Layout does not count."""
        decorators = [each for owner in self.classes for each in owner.decorator_list]
        names = _names(*self.node.decorator_list, *decorators, *_loops(self.node))
        tables = (each for name in sorted(names) if isinstance(each := self.scope.get(name), _TABLES))
        return tuple(map(ast.dump, (without_docstring(self.node), *decorators, *tables)))

    @cached_property
    def helpers(self) -> tuple[str, ...]:
        """The forms of the functions and constants of its file that it names."""
        used = (self.scope[name] for name in sorted(_names(self.node)) if name in self.scope)
        return tuple(ast.dump(without_docstring(each)) for each in used if not isinstance(each, ast.ClassDef))

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(_WORD.findall("\n".join([self.node.name, *map(ast.unparse, self.node.body)])))


_TABLES = (ast.Assign, ast.AnnAssign, *_FUNCTIONS)


@lru_cache(maxsize=64)
def tests_in(text: str) -> dict[str, TestSource]:
    """By the id that pytest gives each, less the file. A class has those that it inherits too."""
    tree = parsed(text)
    return dict(_tests(tree.body, (), _scope(tree.body))) if tree else {}


def likeness(one: TestSource, other: TestSource) -> float:
    """From 0 to 1."""
    return len(one.words & other.words) / len(one.words | other.words)


def _tests(
    body: list[ast.stmt], classes: tuple[ast.ClassDef, ...], scope: dict[str, ast.stmt]
) -> Iterator[tuple[str, TestSource]]:
    for node in body:
        if isinstance(node, _FUNCTIONS) and node.name.startswith("test"):
            yield "::".join([*(each.name for each in classes), node.name]), TestSource(node, classes, scope)
        elif isinstance(node, ast.ClassDef):
            line = _with_bases(node, scope)
            is_unittest = any("Test" in ast.unparse(base) for each in line for base in each.bases)
            if node.name.startswith("Test") or is_unittest:
                members = [member for each in reversed(line) for member in each.body]
                yield from _tests(members, (*classes, node), scope | _scope(members))
        elif isinstance(node, ast.If | ast.Try):
            yield from _tests([*node.body, *node.orelse], classes, scope)


def _with_bases(node: ast.ClassDef, scope: dict[str, ast.stmt]) -> list[ast.ClassDef]:
    line = [node]
    for each in line:
        bases = (scope.get(base.id) for base in each.bases if isinstance(base, ast.Name))
        line += [base for base in bases if isinstance(base, ast.ClassDef) and base.lineno < each.lineno]
    return line


def _scope(body: list[ast.stmt]) -> dict[str, ast.stmt]:
    found: dict[str, ast.stmt] = {}
    for node in body:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                found[name] = node
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                found[name] = node
    return found


def _loops(node: ast.AST) -> Iterator[ast.expr]:
    return (each.iter for each in ast.walk(node) if isinstance(each, ast.For))


def _names(*nodes: ast.AST) -> set[str]:
    names = set()
    for each in (each for node in nodes for each in ast.walk(node)):
        match each:
            case ast.Name(name) | ast.Attribute(_, name) | ast.arg(name):
                names.add(name)
    return names
