"""Which trees of a spec a revision applies to."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from nyx_orch.orchestrator.git import HistoryError
from nyx_orch.orchestrator.permissions import work_tree
from nyx_orch.orchestrator.spec.case import Target
from nyx_orch.orchestrator.spec.problems import shortened, suggest

WORKSPACE = "."


class SeveralRepositories(HistoryError):
    pass


class Tree(Struct, frozen=True):
    # Of a repo or a service, or `WORKSPACE`.
    name: str
    path: Path
    # A compose file may reach for any part of its repository.
    is_composed: bool = False


def trees_under_test(target: Target) -> list[Tree]:
    environment = target.environment
    return [
        *(Tree(each.repo.name, each.repo.path, is_composed=True) for each in environment.repos),
        *(Tree(service.name, service.workspace) for service in environment.services),
    ] or [Tree(WORKSPACE, target.workspace)]


def trees_called(target: Target, name: str) -> list[Tree]:
    named = [tree for tree in trees_under_test(target) if tree.name != WORKSPACE]
    if found := [tree for tree in named if tree.name == name]:
        return found
    hint = suggest(name, [tree.name for tree in named]) or "this spec has one tree, so leave the name out"
    raise HistoryError(f"no repo or service `{shortened(name)}` is declared", hint)


def trees_of_one_repository(target: Target, spec_folder: Path) -> list[Tree]:
    """What a bare revision applies to."""
    trees = trees_under_test(target)
    roots = {work_tree(tree.path) for tree in trees} - {None}
    if len(roots) > 1:
        example = ", ".join(f"{tree.name}: REV" for tree in trees if work_tree(tree.path))
        raise SeveralRepositories(
            f"the code under test lies in {len(roots)} git repositories, so one revision cannot serve",
            f"name those that go back: `baseline: {{git: {{{example}}}}}`, or `in: NAME` in an undo",
        )
    trees = [tree for tree in trees if work_tree(tree.path) in roots] or trees
    # Beside services, the spec's own folder holds the steps' scripts: the test, which stays today's.
    is_used = any(step.workspace == target.workspace and step.action.has_sandbox for step in target.steps)
    is_listed = any(tree.path == target.workspace for tree in trees)
    if is_used and not is_listed and target.workspace != spec_folder and work_tree(target.workspace) in roots:
        trees.append(Tree(WORKSPACE, target.workspace))
    return trees


def wanted_revisions(
    target: Target, revisions: str | Mapping[str, str], spec_folder: Path
) -> list[tuple[Tree, str]]:
    if isinstance(revisions, str):
        return [(tree, revisions) for tree in trees_of_one_repository(target, spec_folder)]
    return [(tree, revision) for name, revision in revisions.items() for tree in trees_called(target, name)]
