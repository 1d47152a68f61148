"""JavaScript, on Node."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from nyx_orch.backends.contract import Layout
from nyx_orch.backends.values import lazy_pattern
from nyx_orch.orchestrator.languages.base import Command, Language, Script, ScriptRun, Span, driver
from nyx_orch.orchestrator.spec.model import to_bytes

_TOKEN = lazy_pattern(
    r"""(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))|(?P<string>'(?:\\.|[^\\'\n])*'?|"(?:\\.|[^\\"\n])*"?)"""
    r"""|(?:[(,=:\[!&|?;>]|\breturn|^)[ \t]*(?P<regex>/(?![*/])(?:\\.|\[[^\]\n]{0,200}\]|[^\\/\n\[])+/)"""
    r"""|[`{}]""",
    re.DOTALL | re.MULTILINE,
)
_TEMPLATE_TEXT = lazy_pattern(r"(?:\\.|\$(?!\{)|[^\\`$])*(\$\{|`|)", re.DOTALL)
_ES_MODULE = lazy_pattern(
    r"""^[ \t]*(import(\s+\w|\s*[{*"'])|export\s+(default|const|function|class|async|\{))""", re.M
)


class JavaScript(Language):
    @staticmethod
    def spans(code: str) -> Iterator[Span]:
        # For each open brace: whether it began a `${...}` of a template literal.
        braces: list[bool] = []
        at = 0
        while token := _TOKEN.search(code, at):
            at = token.end()
            if token.lastgroup:
                yield "comment" if token["comment"] else "string", *token.span(token.lastgroup)
            elif token[0] == "{":
                braces.append(False)
            elif token[0] == "`" or (braces and braces.pop()):
                text = _TEMPLATE_TEXT.match(code, at)
                assert text
                yield "string", at, text.end()
                at = text.end()
                if text[1] == "${":
                    braces.append(True)

    def command(self, script: Script, run: ScriptRun) -> Command:
        path, file = f"{run.layout.scratch}/driver.cjs", run.file or f"{run.cwd}/harness.js"
        invoke = re.sub(r"\A#!", "//", script.invoke)
        # As a function declared beside `invoke`, `teardown` sees its names whenever the driver calls it.
        teardown = f"async function _nyx_teardown() {{ {script.teardown}\n}}" if script.teardown else ""
        begin = f";_nyx_begin({'_nyx_teardown' if teardown else ''});"
        program = "\n".join(filter(None, [script.setup, f"{begin} {invoke}", teardown]))
        files = {path: driver("node_driver.js")}
        if file.endswith(".mjs") or _ES_MODULE.search(f"{script.setup}\n{script.invoke}"):
            # A module finds its imports from where it lies, so it has to lie in the view.
            form, file = "module", str(Path(file).with_name(".nyx-harness.mjs"))
            files[file] = to_bytes(program)
        else:
            form = "script"
            files |= run.in_scratch(program=program)
        return Command((run.program, path, run.payload_type, form, f"{run.layout.view}/{Path(file)}"), files)

    def variables(self, layout: Layout, tree: Path, given: Mapping[str, str]) -> dict[str, str]:
        return {"NODE_PATH": given.get("NODE_PATH", layout.view)}
