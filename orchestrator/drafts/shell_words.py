"""Split commands into words, as bash or Windows' cmd would. Nothing is expanded."""

import re
from collections.abc import Iterator

from msgspec import Struct

from nyx_orch.orchestrator.drafts.recorded import BadRecording
from nyx_orch.orchestrator.spec.model import to_bytes, to_text

_BASH = re.compile(
    r"""(?P<space>[ \t\xa0]+|(?<!\S)\#[^\n]*|\d?[<>]+&?[ \t]*[^\s;|&]*)|(?P<joined>\\[ \t]*\n)"""
    r"""|(?P<end>[\n;&|]+)|'(?P<single>[^']*)'|\$'(?P<ansi>(?:\\.|[^\\'])*+)'"""
    r"""|"(?P<double>(?:\\.|[^\\"])*+)"|\\(?P<escaped>.?)"""
    r"""|(?P<bare>\$\([^()]*\)|`[^`]*`|[^\s'"\\;&|<>$`]+|\$(?!')[\w{]?|[^'"$])""",
    re.DOTALL,
)
# Firefox writes an emoji as the two halves of UTF-16.
_ANSI_ESCAPE = re.compile(
    r"\\(ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}"
    r"|x[0-9a-fA-F]{1,2}|[0-7]{1,3}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8}|c?.)",
    re.DOTALL,
)
_ANSI_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
_EXPANSION = re.compile(r"\$[\w({]|`")

_CMD_WORD = re.compile(r'(?:"(?:\\.|""|[^\\"])*+"|\\"|[^ \t\n"])++|\n|(?P<unclosed>")', re.DOTALL)
_CMD_PIECE = re.compile(r'"((?:\\.|""|[^\\"])*+)"|\\(")', re.DOTALL)


class ShellCommand(Struct):
    line: int
    words: list[str] = []
    # It has a variable or a command that the shell would have filled in.
    has_expansion: bool = False


def commands_in(text: str) -> list[ShellCommand]:
    text = text.replace("\r\n", "\n")
    # By its carets, or by the doubled quotes in JSON that an older Firefox writes.
    is_cmd = re.match(r"""[^']*?( \^["\n]|[{\[:,] ?""\w)""", text)
    return [command for command in (_cmd if is_cmd else _bash)(text) if command.words]


def _unclosed(line: int) -> BadRecording:
    return BadRecording(f"line {line}: a quote is never closed; copy the whole command")


def _bash(text: str) -> Iterator[ShellCommand]:
    command, at, line, in_word = ShellCommand(1), 0, 1, False
    while at < len(text):
        if not (token := _BASH.match(text, at)):
            raise _unclosed(line)
        at, line, kind = token.end(), line + token[0].count("\n"), token.lastgroup or ""
        if kind == "end":
            yield command
            command, in_word = ShellCommand(line), False
        elif kind == "space":
            in_word = False
        elif kind != "joined":
            piece = token[kind]
            if kind in ("double", "bare") and _EXPANSION.search(re.sub(r"\\.", "", piece)):
                command.has_expansion = True
            if kind == "double":
                piece = re.sub(r'\\(?:\n|([$`"\\]))', r"\1", piece)
            elif kind == "ansi":
                piece = to_text(to_bytes(_ANSI_ESCAPE.sub(_ansi_character, piece)))
            command.words.append(command.words.pop() + piece if in_word else piece)
            in_word = True
    yield command


def _ansi_character(escape: re.Match[str]) -> str:
    kind, digits = escape[1][0], escape[1][1:]
    if kind in "01234567":
        return to_text(bytes([int(escape[1], 8) & 0xFF]))
    if not digits:
        return _ANSI_LETTERS.get(kind, escape[0])
    if kind == "c":
        return chr(ord(digits.upper()[0]) & 0x1F)
    if kind == "x":
        return to_text(bytes([int(digits, 16)]))
    if kind == "u":
        return bytes.fromhex(digits.replace("\\u", "").zfill(4)).decode("utf-16-be", "replace")
    return bytes.fromhex(digits.zfill(8)).decode("utf-32-be", "replace")


def _cmd(text: str) -> Iterator[ShellCommand]:
    """What the browser meant, which is not always what cmd would make of it."""
    # Between plain quotes a caret is text, unless the word began with `^"`.
    caret = r"\^(\n?)(.?)()" if ' ^"' in text else r'\^(\n?)(.?)|("[^"\n]*")'
    # A line break that a caret takes away leaves a CR, so that lines can still be counted.
    text = re.sub(caret, lambda found: found[3] or "\r" * len(found[1]) + found[2], text, flags=re.DOTALL)
    command = ShellCommand(line := 1)
    for word in _CMD_WORD.finditer(text):
        if word["unclosed"]:
            raise _unclosed(line)
        line += word[0].count("\n") + word[0].count("\r")
        if word[0] in ("\n", "&", "&&", "|"):
            yield command
            command = ShellCommand(line)
        elif written := word[0].replace("\r", ""):
            command.words.append(_CMD_PIECE.sub(_cmd_piece, written))
    yield command


def _cmd_piece(piece: re.Match[str]) -> str:
    # Browsers double every backslash, and Firefox puts one before ` and $.
    return piece[2] or re.sub(r'\\([\\"`$])|"(")', r"\1\2", piece[1])
