"""Find each `@PAYLOAD` in code, and tell a real slot from one in a string or a comment."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

SLOT = re.compile(r"@PAYLOAD(?!\w)")
PATH_VARIABLE = "NYX_PAYLOAD_PATH"

# What a slot becomes. Each driver sets this name to the payload, which is never pasted into source.
_REFERENCES = {"python": "_nyx_pay", "node": "_nyx_pay", "sh": '"${_nyx_pay}"', "bash": '"${_nyx_pay}"'}

Span = tuple[Literal["string", "comment"], int, int]


class Slots(NamedTuple):
    code: str
    filled: int
    # The line, from 1, of a slot that a string literal would keep from being filled.
    in_string: int | None
    reads_path: bool


def fill_slots(lang: str, code: str) -> Slots:
    if "@PAYLOAD" not in code and PATH_VARIABLE not in code:
        return Slots(code, 0, None, False)
    kinds = bytearray(len(code))
    for kind, start, end in _spans(lang, code):
        kinds[start:end] = (b"s" if kind == "string" else b"c") * (min(end, len(code)) - start)
    slots = [found.start() for found in SLOT.finditer(code)]
    quoted = next((at for at in slots if kinds[at] == ord("s")), None)
    return Slots(
        code=SLOT.sub(lambda found: found[0] if kinds[found.start()] else _REFERENCES[lang], code),
        filled=sum(not kinds[at] for at in slots),
        in_string=None if quoted is None else code.count("\n", 0, quoted) + 1,
        reads_path=any(kinds[found.start()] != ord("c") for found in re.finditer(PATH_VARIABLE, code)),
    )


def without_comments(lang: str, code: str) -> str:
    kept, at = [], 0
    for kind, start, end in _spans(lang, code):
        if kind == "comment":
            kept.append(code[at:start])
            at = end
    return "".join(kept) + code[at:]


def _spans(lang: str, code: str) -> Iterator[Span]:
    return {"python": _python, "node": _javascript}.get(lang, _shell)(code)


_PYTHON_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)|(?P<prefix>(?<!\w)[a-zA-Z]{1,2})?"""
    r"""(?P<quote>'''|\"\"\"|'|")(?:\\.|(?!(?P=quote))[^\\])*(?:(?P=quote)|\\?\Z)""",
    re.DOTALL,
)
# In an f-string: a doubled brace, or an expression up to its first nested string.
_PYTHON_FIELD = re.compile(r"""\{\{|\{((?:[^{}'"]|(['"])(?:(?!\2|@PAYLOAD)[^{])*\2)*)""")


def _python(code: str) -> Iterator[Span]:
    for token in _PYTHON_TOKEN.finditer(code):
        if token["comment"]:
            yield "comment", *token.span()
            continue
        start = token.start()
        if "f" in (token["prefix"] or "").lower():
            for field in _PYTHON_FIELD.finditer(code, token.start("quote"), token.end()):
                if field[1]:
                    yield "string", start, field.start(1)
                    start = field.end(1)
        yield "string", start, token.end()


_JS_TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))|(?P<string>'(?:\\.|[^\\'\n])*'?|"(?:\\.|[^\\"\n])*"?)"""
    r"""|(?:[(,=:\[!&|?;>]|\breturn|^)[ \t]*(?P<regex>/(?![*/])(?:\\.|\[[^\]\n]{0,200}\]|[^\\/\n\[])+/)"""
    r"""|[`{}]""",
    re.DOTALL | re.MULTILINE,
)
_JS_TEMPLATE_TEXT = re.compile(r"(?:\\.|\$(?!\{)|[^\\`$])*(\$\{|`|)", re.DOTALL)


def _javascript(code: str) -> Iterator[Span]:
    # For each open brace: whether it began a `${...}` of a template literal.
    braces: list[bool] = []
    at = 0
    while token := _JS_TOKEN.search(code, at):
        at = token.end()
        if token.lastgroup:
            yield "comment" if token["comment"] else "string", *token.span(token.lastgroup)
        elif token[0] == "{":
            braces.append(False)
        elif token[0] == "`" or (braces and braces.pop()):
            text = _JS_TEMPLATE_TEXT.match(code, at)
            assert text
            yield "string", at, text.end()
            at = text.end()
            if text[1] == "${":
                braces.append(True)


_SHELL_TOKEN = re.compile(
    r"""(?P<string>\\.|\$'(?:\\.|[^\\'])*'?|'[^']*'?)|(?P<comment>(?<![^\s;&|(])\#[^\n]*)"""
    r"""|(?<!<)<<(?!<)-?[ \t]*(?P<heredoc>['"\\]?[A-Za-z_][\w.-]*)['"]?"""
    r"""|\(\([^()]*\)\)|["()`\n]""",
    re.DOTALL,
)
_SHELL_QUOTED_TEXT = re.compile(r'(?:\\.|\$\(\([^()@]*\)\)|\$(?!\()|[^\\"$`])*(\$\(|`|"|)', re.DOTALL)


def _shell(code: str) -> Iterator[Span]:
    # For each open substitution or bracket: what closes it, and whether that resumes a quoted text.
    opened: list[tuple[str, bool]] = []
    heredocs: list[str] = []
    at = 0
    while token := _SHELL_TOKEN.search(code, at):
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
            text = _SHELL_QUOTED_TEXT.match(code, at)
            assert text
            yield "string", at, text.end()
            at = text.end()
            if text[1] in ("$(", "`"):
                opened.append(("`" if text[1] == "`" else ")", True))
