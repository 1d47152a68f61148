"""Every language, by its word in `lang`."""

from nyx_orch.orchestrator.languages import java, node, php, python, ruby, shell
from nyx_orch.orchestrator.languages.base import Language

_ALL: tuple[Language, ...] = (
    python.Python("python", interpreter="python3", aliases=("python", "python3")),
    shell.Shell("sh", interpreter="sh"),
    shell.Bash("bash", interpreter="bash"),
    node.JavaScript("node", interpreter="node", aliases=("node",)),
    ruby.Ruby("ruby", interpreter="ruby", aliases=("ruby",)),
    php.Php("php", interpreter="php", aliases=("php",)),
    java.Java("java", interpreter="java", aliases=("java",)),
)
LANGUAGES = {language.name: language for language in _ALL}
