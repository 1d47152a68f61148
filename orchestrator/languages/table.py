"""Every language, by its word in `lang`."""

from nyx_orch.orchestrator.languages import node, python, shell
from nyx_orch.orchestrator.languages.base import Language

_ALL: tuple[Language, ...] = (
    python.Python("python", interpreter="python3", aliases=("python", "python3")),
    shell.Shell("sh", interpreter="sh"),
    shell.Bash("bash", interpreter="bash"),
    node.JavaScript("node", interpreter="node", aliases=("node",)),
)
LANGUAGES = {language.name: language for language in _ALL}
