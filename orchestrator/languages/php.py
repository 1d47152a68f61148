"""PHP."""

import re
from collections.abc import Iterator
from pathlib import Path

from nyx_orch.orchestrator.languages.base import Command, Language, Script, ScriptRun, Span, driver, spans_by
from nyx_orch.orchestrator.spec.model import to_bytes

_TOKEN = (
    r"""(?s)(?P<comment>(?://|\#(?!\[))(?:(?!\?>)[^\n])*|/\*.*?(?:\*/|\Z))"""
    r"""|(?P<quote>['"`])(?:\\.|(?!(?P=quote))[^\\])*(?P=quote)?"""
    r"""|<<<[ \t]*['"]?(?P<tag>\w+).*?\n[ \t]*(?P=tag)\b"""
    # What stands outside the tags is text too.
    r"""|\?>.*?(?:<\?|\Z)|\A(?=\s*<(?!\?)).*?(?:<\?|\Z)"""
)
# A warning quotes the payload, so it must stay out of the output.
_SETTINGS = ("-ddisplay_errors=stderr", "-dlog_errors=0", "-dhtml_errors=0")


class Php(Language):
    reference = "$GLOBALS['_nyx_pay']"
    joined = '"dir/" . @PAYLOAD'
    is_tool = True

    @staticmethod
    def spans(code: str) -> Iterator[Span]:
        return spans_by(_TOKEN, code)

    def command(self, script: Script, run: ScriptRun) -> Command:
        layout, invoke = run.layout, _without_tags(script.invoke)
        # Code finds its neighbours through `__DIR__`, so it has to lie in the view.
        program, files = Path(run.cwd, ".nyx-harness.php"), {}
        if run.file:
            # On its own, since a `declare` or `namespace` must come first in its file.
            program, invoke = Path(run.file).with_name(program.name), "require __DIR__ . '/.nyx-invoke.php'"
            has_tag = re.search(r"<\?(php|=)", script.invoke)
            files[str(program.with_name(".nyx-invoke.php"))] = to_bytes(
                "<?php " * (not has_tag) + script.invoke
            )
        # One file for all parts, since a `use` holds only in its own.
        files[str(program)] = to_bytes(
            f"<?php {_without_tags(script.setup)}\n"
            f";\\NyxDriver::begin(__NAMESPACE__ . '\\_nyx_teardown'); {invoke}\n"
            ";function _nyx_teardown() { extract($GLOBALS, EXTR_SKIP); "
            f"{_without_tags(script.teardown)}\n;}}"
        )
        path = f"{layout.scratch}/driver.php"
        argv = (run.program, *_SETTINGS, path, layout.view, str(program))
        return Command(argv, files | {path: driver("php_driver.php")})


def _without_tags(code: str) -> str:
    return re.sub(r"\A\s*<\?php\b|\?>\s*\Z", "", code)
