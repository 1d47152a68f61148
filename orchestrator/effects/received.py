"""What one caller has sent to the callback listener so far."""

import re

from nyx_orch.backends.contract import Output
from nyx_orch.backends.values import lazy_pattern
from nyx_orch.orchestrator.conditions.search.packed import contents

_REQUEST_LINE = lazy_pattern(rb"[A-Za-z-]+ \S* HTTP/1\.\d\r?\n")
# What may yet become one, since a long URL comes in pieces.
_START_OF_ONE = lazy_pattern(rb"[A-Z]+ [^\n]*")
_END_OF_HEAD = lazy_pattern(rb"\r?\n\r?\n")
_CHUNK = lazy_pattern(rb"\s*([0-9A-Fa-f]{1,8})[^\n]*\n")


class Received:
    def __init__(self) -> None:
        self._data = b""
        self._is_cut = False
        self.evidence = Output()
        # An HTTP request is still on its way.
        self.is_coming = False

    def add(self, piece: bytes, most: int) -> None:
        if self._is_cut:
            return
        data = self._data + piece
        self._data, self._is_cut = data[:most], len(data) > most
        is_http = _REQUEST_LINE.match(data)
        if is_http and (end := _END_OF_HEAD.search(data)):
            head = data[: end.start()].lower()
            body, is_whole = _body(head, data[end.end() :])
            layers, self.is_coming = list(contents(Output(body))), not is_whole
            why = max(each.unreadable for each in layers)
            if body and len(layers) == 1 and re.search(rb"(?m)^content-encoding: *(?!identity)\w", head):
                why = "a request's body has an encoding that nyx-orch cannot unpack"
            # A text may lie across two chunks, or be packed.
            data = b"\n".join([data, *(each.data for each in layers if not data.endswith(each.data))])
        else:
            self.is_coming = bool(is_http or _START_OF_ONE.fullmatch(data))
            why = "a caller spoke TLS or HTTP/2" if data.startswith((b"\x16\x03", b"PRI * HTTP/2")) else ""
        self.evidence = Output(data[:most], self.is_coming or len(data) > most, why)


def _body(head: bytes, rest: bytes) -> tuple[bytes, bool]:
    """Without its chunks' frames, and whether it is whole."""
    if not re.search(rb"(?m)^transfer-encoding:.*chunked", head):
        length = re.search(rb"(?m)^content-length: *([0-9]{1,18})", head)
        return rest, not length or len(rest) >= int(length[1])
    body, at = bytearray(), 0
    while (chunk := _CHUNK.match(rest, at)) and (size := int(chunk[1], 16)):
        at = chunk.end() + size
        body += rest[chunk.end() : at]
    return bytes(body), chunk is not None
