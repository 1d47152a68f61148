"""A recorded request as a `curl` command for any POSIX shell. Whatever it holds stays text."""

import binascii
import re
import shlex

from nyx_orch.env_builder.contract import url_variable
from nyx_orch.orchestrator.redaction import MASK
from nyx_orch.orchestrator.report.document import Request

_LONGEST = 6000
# curl writes these itself, for the address and the body that it is given.
_ITS_OWN = re.compile(r"host: 127\.0\.0\.1:\d+|connection: (close|keep-alive)|accept: \*/\*")
_PLAIN_TARGET = re.compile(r"/[!\"$-~]*")


def curl_command(request: Request) -> str:
    """Empty if the request was not kept whole, or curl cannot send it."""
    content = request.body
    try:
        body = binascii.a2b_base64(content.base64) if content.base64 else content.text.encode()
    except ValueError:
        return ""
    if content.truncated or request.is_raw or len(body) > _LONGEST:
        return ""
    address = '"$' + re.sub(r"\W", "_", url_variable(request.service), flags=re.ASCII) + '"'
    is_plain = _PLAIN_TARGET.fullmatch(request.target)
    words = [f"curl -i -g --path-as-is {address}{_word(request.target) if is_plain else ''}"]
    words += [] if is_plain else [f"--request-target {_word(request.target)}"]
    if request.method != ("POST" if body else "GET"):
        words.append("--head" if request.method == "HEAD" and not body else f"-X {_word(request.method)}")
    size, is_redacted = str(len(body)), MASK.encode() in body
    for header in request.headers:
        line = f"{header.name}: {header.value}" if header.value else f"{header.name};"
        # A wrong length may be the finding, unless it is redaction that changed the body.
        is_length = header.name.lower() == "content-length" and body
        if not (_ITS_OWN.fullmatch(line.lower()) or (is_length and (is_redacted or header.value == size))):
            # After an `@`, curl would read the headers from a file.
            words.append(f"-H {_word(line.lstrip('@'))}")
    if body and not any(header.name.lower() == "content-type" for header in request.headers):
        words.append("-H Content-Type:")
    if body and (text := body.decode("latin-1")).isascii() and text.isprintable():
        words.append(f"--data-raw {shlex.quote(text)}")
    elif body:
        words = [f"{_printf(body)} |\n{words[0]}", *words[1:], "--data-binary @-"]
    command = " \\\n  ".join(words)
    return command if len(command) <= _LONGEST and " bytes are not kept]" not in command else ""


def _word(text: str) -> str:
    if text.isascii() and text.isprintable():
        return shlex.quote(text)
    return f'"$({_printf(text.encode(errors="replace"))})"'


def _printf(data: bytes) -> str:
    """In printable ASCII, so that what is seen is what is pasted."""
    names = {b"\r": rb"\r", b"\n": rb"\n"}
    spelled = re.sub(rb"^-|[^ -~]|['%\\]", lambda it: names.get(it[0]) or b"\\%03o" % it[0][0], data)
    return f"printf '{spelled.decode()}'"
