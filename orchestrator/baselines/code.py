"""What a baseline's code is: trees at earlier commits, and edits laid over them."""

from msgspec import Struct

from nyx_orch.orchestrator.baselines.edits import Edits
from nyx_orch.orchestrator.baselines.history.repository import Repository
from nyx_orch.orchestrator.baselines.trees import (
    WORKSPACE,
    Tree,
)
from nyx_orch.orchestrator.git import HistoryError


class Pin(Struct, frozen=True):
    """Trees of one repository, held at a commit."""

    trees: tuple[Tree, ...]
    repository: Repository
    commit: str

    def part(self, tree: Tree) -> str:
        return str(tree.path.relative_to(self.repository.root))

    def written_part(self, tree: Tree) -> str:
        return "." if tree.is_composed else self.part(tree)

    def check_exists(self, tree: Tree) -> None:
        if not self.repository.has_folder(self.commit, self.part(tree)):
            hint = "choose a revision that has it"
            if tree.name == WORKSPACE:
                hint = "`workspace`, by default the spec's own folder, must be the code under test"
            raise HistoryError(f"the folder {self.part(tree)} did not exist at {self.commit[:12]}", hint)


class Code(Struct, frozen=True):
    """How a baseline differs from today's code."""

    pins: tuple[Pin, ...] = ()
    edits: Edits = {}
    with_vars: bool = False
