"""The POSIX shell, and Bash."""

import re
from collections.abc import Iterator
from pathlib import Path

from nyx_orch.backends.values import lazy_pattern
from nyx_orch.orchestrator.languages.base import Command, Language, Script, ScriptRun, Span, driver
from nyx_orch.orchestrator.spec.model import to_bytes

_TOKEN = lazy_pattern(
    r"""(?P<string>\\.|\$'(?:\\.|[^\\'])*'?|'[^']*'?)|(?P<comment>(?<![^\s;&|(])\#[^\n]*)"""
    r"""|(?<!<)<<(?!<)-?[ \t]*(?P<heredoc>['"\\]?[A-Za-z_][\w.-]*)['"]?"""
    r"""|\(\([^()]*\)\)|["()`\n]""",
    re.DOTALL,
)
_QUOTED_TEXT = lazy_pattern(r'(?:\\.|\$\(\([^()@]*\)\)|\$(?!\()|[^\\"$`])*(\$\(|`|"|)', re.DOTALL)


class Shell(Language):
    reference = '"${_nyx_pay}"'
    joined = "dir/@PAYLOAD, with no quotes"
    is_shell = True
    flags: tuple[str, ...] = ("-e",)

    @staticmethod
    def spans(code: str) -> Iterator[Span]:
        # For each open substitution or bracket: what closes it, and whether that resumes a quoted text.
        opened: list[tuple[str, bool]] = []
        heredocs: list[str] = []
        at = 0
        while token := _TOKEN.search(code, at):
            at = token.end()
            in_quotes = token[0] == '"'
            if token["heredoc"]:
                heredocs.append(token["heredoc"].lstrip("'\"\\"))
            elif token.lastgroup:
                yield "comment" if token["comment"] else "string", *token.span()
            elif token[0] == "\n":
                while heredocs:
                    end = re.compile(rf"^\t*{re.escape(heredocs.pop(0))}$|\Z", re.MULTILINE).search(code, at)
                    assert end
                    yield "string", at, end.end()
                    at = end.end()
            elif opened and opened[-1][0] == token[0]:
                in_quotes = opened.pop()[1]
            elif token[0] in ("(", "`"):
                opened.append((")" if token[0] == "(" else "`", False))
            if in_quotes:
                text = _QUOTED_TEXT.match(code, at)
                assert text
                yield "string", at, text.end()
                at = text.end()
                if text[1] in ("$(", "`"):
                    opened.append(("`" if text[1] == "`" else ")", True))

    def command(self, script: Script, run: ScriptRun) -> Command:
        layout, file = run.layout, run.file
        files = run.in_scratch(
            setup=script.setup and f"{script.setup}\n\n:\n",
            teardown=script.teardown and f"_nyx_teardown() {{ :; {script.teardown}\n\n}}\n",
        )
        # A file finds its neighbours through $0 or $BASH_SOURCE, so both must lead to its folder in the view.
        invoke = str(Path(file).with_name(".nyx-harness.sh")) if file else f"{layout.scratch}/invoke.code"
        files[invoke] = to_bytes(f"_nyx_invoke() {{ :; {script.invoke}\n\n}}\n")
        files[f"{layout.scratch}/driver.sh"] = driver("shell_driver.sh")
        name = f"{layout.view}/{file}" if file else self.name
        slot = "slot" if script.has_slot else "none"
        arguments = (layout.scratch, str(Path(layout.view, invoke)), slot, run.program)
        return Command((run.program, *self.flags, "-c", '. "$1/driver.sh"', name, *arguments), files)


class Bash(Shell):
    flags = ("-e", "-o", "pipefail")
