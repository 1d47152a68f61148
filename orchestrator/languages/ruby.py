"""Ruby."""

import re
from collections.abc import Iterator

from nyx_orch.orchestrator.languages.base import Command, Language, Script, ScriptRun, Span, driver

_TOKEN = (
    r"""(?ms)(?P<comment>\#[^\n]*|^=begin\b.*?^=end\b|^__END__$.*)|\$['"`/]|(?<![\w)\]])\?\S(?!\w)"""
    r"""|<<[~-]?(?P<tag_quote>['"]?)(?P<tag>[A-Z_]\w*)(?P=tag_quote)"""
    r"""|(?P<quote>['"`])|%(?P<kind>[qQwWiIrx]|(?=[(\[{]))(?P<bracket>[^\w\s])"""
    r"""|(?:[(,=~\[!&|;{]|\b(?:if|unless|when|match|split)|^)[ \t]*(?P<regex>/)|\n"""
)
# In a text that interpolates: a piece of code, which may hold strings and one level of braces.
_CODE = r"""\#\{(?P<code>(?:[^{}]|\{[^{}]*\})*)\}"""
_CLOSERS = dict(zip("([{<", ")]}>", strict=True))


class Ruby(Language):
    reference = "$_nyx_pay"
    is_tool = True
    notes_every_end = True

    @staticmethod
    def spans(code: str) -> Iterator[Span]:
        heredocs: list[tuple[str, bool]] = []
        tokens, at = re.compile(_TOKEN), 0
        while token := tokens.search(code, at):
            at = token.end()
            if token["comment"]:
                yield "comment", *token.span()
            elif token["tag"]:
                heredocs.append((rf"^[ \t]*{token['tag']}$", token["tag_quote"] != "'"))
            elif opener := token["quote"] or token["bracket"] or token["regex"]:
                is_plain = token["quote"] == "'" or token["kind"] in ("q", "w", "i")
                spans, at = _text(code, at, re.escape(_CLOSERS.get(opener, opener)), not is_plain)
                yield from spans
            while token[0] == "\n" and heredocs:
                spans, at = _text(code, at, *heredocs.pop(0))
                yield from spans

    def command(self, script: Script, run: ScriptRun) -> Command:
        layout = run.layout
        path, file = f"{layout.scratch}/driver.rb", run.file or f"{run.cwd}/harness.rb"
        files = run.in_scratch(setup=script.setup, invoke=script.invoke, teardown=script.teardown)
        argv = (run.program, path, run.payload_type, layout.view, file)
        return Command(argv, files | {path: driver("ruby_driver.rb")})


def _text(code: str, start: int, closer: str, interpolates: bool) -> tuple[list[Span], int]:
    """The spans of a string that begins here, and its end."""
    spans: list[Span] = []
    pattern = rf"(?ms)\\.|(?P<end>{closer}|\Z)" + (f"|{_CODE}" if interpolates else "")
    for part in re.compile(pattern).finditer(code, start):
        if part["end"] is not None:
            break
        if interpolates and part["code"]:
            at = part.start("code")
            spans += [
                ("string", start, at),
                *((kind, at + a, at + b) for kind, a, b in Ruby.spans(part["code"])),
            ]
            start = part.end("code")
    return [*spans, ("string", start, part.end())], part.end()
