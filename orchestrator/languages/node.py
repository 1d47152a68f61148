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
# Where a statement, or a declaration's value, begins with a call that is given the payload.
_CALL_WITH_PAYLOAD = lazy_pattern(
    r"""(?:\A|[;{]|(?<=[\w)\]}"'`]) *\n)\s*+(?:(?:const|let|var) +[\w$]+ *= *)?"""
    r"(?!(?:if|for|while|switch|catch|with|function|async|return|throw|yield)\b)"
    r"(?=(?:await +)?(?:new +)?[A-Za-z_$][\w$.]*\((?:[^);\n]|\)(?!\s*\{))*_nyx_pay)"
)
# Odd code can take the lexer quadratic time.
_LONGEST_WATCHED = 4096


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
        invoke = self._watching_calls(re.sub(r"\A#!", "//", script.invoke))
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

    def _watching_calls(self, code: str) -> str:
        """The driver is shown what those calls return, to tell of a generator that is never iterated."""
        if len(code) > _LONGEST_WATCHED:
            return code
        bare = list(code)
        for kind, start, end in self.spans(code):
            bare[start:end] = (" " if kind == "comment" else '"') * (end - start)
        for call in reversed(list(_CALL_WITH_PAYLOAD.finditer("".join(bare)))):
            code = f"{code[: call.end()]}_nyx_result = {code[call.end() :]}"
        return code

    def variables(self, layout: Layout, tree: Path, given: Mapping[str, str]) -> dict[str, str]:
        return {"NODE_PATH": given.get("NODE_PATH", layout.view)}
