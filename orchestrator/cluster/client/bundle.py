"""On the client: find every file that a case needs, pack each tree once, and say where all will lie."""

import os
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nyx_orch.backends.contract import ALWAYS_HIDDEN
from nyx_orch.backends.errors import WorkspaceError
from nyx_orch.backends.host.folders import temporary_folder
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.contract import EnvironmentFailed, EnvironmentRefused, StackRequest
from nyx_orch.orchestrator.baselines.products import ignored_in
from nyx_orch.orchestrator.baselines.stand_ins import StandIns
from nyx_orch.orchestrator.cluster import archive
from nyx_orch.orchestrator.cluster.messages import Bundle, Terms
from nyx_orch.orchestrator.execute.passes.trial import Trial
from nyx_orch.orchestrator.spec.case import Case, Target

# Paths that travel together, since each may name the others by a relative path.
Group = frozenset[Path]

_NOT_SENT = Path("not-sent")


@dataclass(frozen=True)
class PackedTree:
    # The name of its folder on a worker.
    name: str
    digest: str
    archive: Path
    # The client's folder that it is a part of, or all of.
    base: Path


class Packer:
    """Not thread-safe."""

    def __init__(self, terms: Terms, cancel: threading.Event) -> None:
        self.terms = terms
        self.cancel = cancel
        self._packed: dict[Group, PackedTree] = {}

    def bundle(self, case: Case, trial: Trial) -> tuple[Bundle, list[PackedTree]]:
        """Raises `WorkspaceError` or `OSError` if its files cannot be read any more."""
        mentions = case.mentions
        content = {path for (_, _, use), path in mentions.items() if use == "content"}
        if moved := next((path for path in content if path.resolve(strict=True) != path), None):
            raise WorkspaceError(f"{moved} has become a link since the spec was read")
        groups = [frozenset({path}) for path in (*content, case.current.workspace)]
        groups += _linked_matches(case)
        groups += self._repos(case, case.current, StandIns())
        of_trial = case.baseline.target if case.baseline and trial.with_vars else case.current
        if case.baseline:
            target = case.baseline.target
            groups += [frozenset({path}) for path in (target.workspace, *trial.stand_ins.folders.values())]
            groups += self._repos(case, of_trial, trial.stand_ins)
        trees = self._trees(_merged(groups), case.document.source.folder)

        def place(path: Path, otherwise: Path = _NOT_SENT) -> Path:
            root = next((root for root in trees if _holds(root, path)), None)
            return trees[root].name / path.relative_to(trees[root].base) if root else otherwise

        source = case.document.source
        folder = place(source.folder)
        bundle = Bundle(
            document=replace(case.document, source=replace(source, folder=folder)),
            matrix=case.subject.matrix,
            rule_id=case.subject.access.id if case.subject.access else None,
            places={key: path if key[2] == "grant" else place(path, path) for key, path in mentions.items()},
            folders={place(path).parent: path.parent for path in content} | {folder: source.folder},
            sent=tuple(map(place, trees)),
            trial=replace(trial, stand_ins=trial.stand_ins.moved(place)),
            ignored=ignored_in(of_trial.workspace) if of_trial.build else (),
            matched_files=of_trial.matched_files,
        )
        return bundle, list(dict.fromkeys(trees.values()))

    def _repos(self, case: Case, target: Target, stand_ins: StandIns) -> Iterator[Group]:
        """Each repo, with what its compose files read outside it."""
        permissions, environment = self.terms.permissions, target.environment
        for each in environment.repos:
            path = stand_ins.folders.get(each.repo.path, each.repo.path)
            request = StackRequest(
                repos=(replace(each.repo, path=path, env=each.env.sample),),
                env_file=environment.env_file,
                may_read=lambda path: (
                    permissions.may_read(path, case.document.source.folder)
                    or any(map(path.is_relative_to, stand_ins.tops))
                ),
                withheld=lambda folder: permissions.withheld(folder, case.document.source.folder),
                passed_env=permissions.env,
            )
            yield frozenset({path, *_read_by_compose(request)} - {environment.env_file})

    def _trees(self, groups: Iterable[Group], spec_folder: Path) -> dict[Path, PackedTree]:
        trees: dict[Path, PackedTree] = {}
        seen: Counter[str] = Counter()
        for group in groups:
            if group not in self._packed:
                self._packed[group] = self._pack(group, spec_folder)
            tree = self._packed[group]
            # Two trees of one case stay two, even if they are alike: their baselines may differ.
            seen[tree.digest] += 1
            trees |= dict.fromkeys(group, replace(tree, name=f"{tree.name}-{seen[tree.digest]}"))
        return trees

    def _pack(self, group: Group, spec_folder: Path) -> PackedTree:
        paths = sorted(group)
        base = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))
        packing = temporary_folder() / "packing.tar.gz"
        withheld = [each for path in paths for each in self.terms.permissions.withheld(path, spec_folder)]
        archive.pack(base, paths, withheld, packing, self.cancel)
        digest = archive.digest_of(packing)
        stored = packing.with_name(f"{digest}.tar.gz")
        # The one that is there may be on its way to a worker.
        if not stored.exists():
            packing.rename(stored)
        return PackedTree(digest[:32], digest, stored, base)


def _linked_matches(case: Case) -> Iterator[Group]:
    """Where `{files: GLOB}` matched a link, the file that was read travels with the pattern's folder."""
    names = {*case.current.matched_files, *(case.baseline.target.matched_files if case.baseline else ())}
    for (start, text, use), folder in case.mentions.items():
        for name in names if use == "content" else ():
            is_link = Path(name).is_relative_to(text) and os.path.islink(start / name)
            if is_link and (real := Path(os.path.realpath(start / name))) in case.test_files.files:
                yield frozenset({folder, real})


def _read_by_compose(request: StackRequest) -> set[Path]:
    """If Compose cannot tell here, the repo goes alone, and the worker refuses what it then lacks."""
    from nyx_orch.env_builder.compose.plan.stack_plan import plan_stack

    read = set()

    def may_read(path: Path) -> bool:
        if is_permitted := request.may_read(path):
            read.add(path)
        return is_permitted

    with suppress(EnvironmentRefused, EnvironmentFailed):
        plan_stack(replace(request, may_read=may_read))
    return read


def _merged(groups: Iterable[Group]) -> list[Group]:
    """Join groups that overlap, so that each path has one place, and keep only the outermost paths."""
    merged: list[Group] = []
    for group in sorted(set(groups), key=sorted):
        near = [other for other in merged if any(_holds(a, b) or _holds(b, a) for a in group for b in other)]
        joined = group.union(*near)
        outermost = frozenset(path for path in joined if not any(_holds(o, path) for o in joined - {path}))
        merged = [*(other for other in merged if other not in near), outermost]
    return merged


def _holds(root: Path, path: Path) -> bool:
    depth = len(root.parts)
    return path.parts[:depth] == root.parts and not any(part in ALWAYS_HIDDEN for part in path.parts[depth:])
