"""Cookies, headers, JSON values and counts, from the bytes of an answer. None is "cannot tell"."""

import bz2
import gzip
import io
import lzma
import socket
import zipfile
import zlib
from contextlib import suppress

import pytest

from nyx_orch.backends.contract import Output
from nyx_orch.orchestrator.conditions.cookie import Cookie
from nyx_orch.orchestrator.conditions.json_value import JsonValue
from nyx_orch.orchestrator.conditions.log_and_callback import Callback
from nyx_orch.orchestrator.conditions.logic import Absent, Not
from nyx_orch.orchestrator.conditions.responses import Responses
from nyx_orch.orchestrator.conditions.status_and_headers import HttpHeader
from nyx_orch.orchestrator.conditions.text import OutputContains, OutputMatches
from nyx_orch.orchestrator.effects.listener import CallbackListener
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.steps.http.wire import Response, receive

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
NO_FLAG = Cookie("sid", lacks=("HttpOnly",))
NO_HEADER = Absent(HttpHeader("CSP"), "")
SECRET = OutputContains("sécret")
TEXT = ("x" * 99 + "sécret").encode()


def received(answer):
    ours, theirs = socket.socketpair()
    response = Response()
    with ours, theirs, suppress(OSError):
        theirs.sendall(answer)
        theirs.close()
        receive(ours, "GET", response, 50_000, lambda: None, 5)
    return [*response.other_answers(50_000), response.observation(50_000)]


def sets(*cookies):
    return OK + b"".join(b"Set-Cookie: %s\r\n" % each for each in cookies) + b"\r\n"


def body(data):
    return OK + b"\r\n" + data


def zipped(*members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for number, data in enumerate(members):
            archive.writestr(str(number), data)
    return file.getvalue()


ROWS = [
    (NO_FLAG, sets(b"sid=1", b"other=1; HttpOnly"), True),
    (NO_FLAG, sets(b"sid=HttpOnly; Path=/HttpOnly"), True),
    (NO_FLAG, sets(b"sid=1; HttpOnly", b"sid=2; Path=/a"), True),
    (NO_FLAG, sets(b"sid=1;httponly=no", b"Sid=1", b"xsid=1"), False),
    (NO_FLAG, sets(b"sid=; Max-Age=0", b"sid=; Expires=Thu, 01 Jan 1970 00:00:00 GMT"), False),
    (NO_FLAG, OK + b"Set-Cookie: sid=1\r\n", None),
    (Not(Cookie("sid", has=("HttpOnly",))), sets(b"sid=1; HttpOnly", b"sid=2"), None),
    (Not(Cookie("sid", has=("HttpOnly",))), sets(b"sid=; Max-Age=0", b"sid=1; HttpOnly"), False),
    (Cookie("sid", has=("Max-Age=0",)), sets(b"sid=; Max-Age=0"), True),
    (Cookie("sid", lacks=("HttpOnly", "Secure")), sets(b"sid=1; Secure"), True),
    (Cookie("sid", has=("HttpOnly", "Secure")), sets(b"sid=1; Secure"), False),
    (Cookie("sid", has=("SameSite=Lax",)), sets(b"sid=1; samesite = LAX"), True),
    (Cookie("sid", has=("SameSite=Lax",)), sets(b"sid=1; SameSite=Lax; SameSite=None"), False),
    (Cookie("sid", lacks=("SameSite",)), sets(b"sid=1; SameSite=Laxx"), True),
    (Cookie("sid"), OK + b"Location: /a\rSet-Cookie: sid=1\r\n\r\n", True),
    (NO_HEADER, body(b""), True),
    (NO_HEADER, OK + b"csp:\r\n\r\n", False),
    (NO_HEADER, b"HTTP/1.1 103 X\r\nCSP: 1\r\n\r\n" + body(b""), True),
    (NO_HEADER, OK + b"A: 1\r\n", None),
    (NO_HEADER, b"", None),
    (NO_HEADER, CHUNKED + b"1\r\na\r\n", None),
    (NO_HEADER, CHUNKED + b"0\r\nCSP: 1\r\n\r\n", None),
    (NO_HEADER, OK + b"A: 1\rCSP: 1\r\n\r\n", None),
    (HttpHeader("X-New"), b"HTTP/1.1 200 OK\rX-New: 1\r\n\r\n", True),
    (HttpHeader("A", pattern="^b+$"), OK + b"A: a\r\nA: bb\r\n\r\n", True),
    (HttpHeader("A", "a", "b"), OK + b"A: a\r\nA: bb\r\n\r\n", False),
    (JsonValue("a"), body(b'{"a": null}'), True),
    (JsonValue("a"), body(b'{"a": []}'), True),
    (JsonValue("x.a[?b]"), body(b'{"x": {"a": [{}]}}'), False),
    (Absent(JsonValue("a"), ""), body(b"{}"), True),
    (Absent(JsonValue("a"), ""), body(b"<p>"), None),
    (Absent(JsonValue("a"), ""), OK + b"Content-Length: 9\r\n\r\n{}", None),
    (JsonValue("a", below="0"), body(b'{"a": "-0.01"}'), True),
    (JsonValue("a", above="0.1"), body(b'{"a": 0.1}'), False),
    (JsonValue("a", above="9007199254740992"), body(b'{"a": 9007199254740993}'), True),
    (JsonValue("a", above="0"), body(b'{"a": null}'), False),
    (JsonValue("a", above="0"), body(b'{"a": true}'), None),
    (JsonValue("a", below="0"), body(b'{"a": "-5 EUR"}'), None),
    (JsonValue("a", pattern="^b$"), body(b'{"a": "a\\nb"}'), False),
    (JsonValue("a", pattern=r"^\d+$"), body(b'{"a": 12}'), True),
    (JsonValue("a", (2,)), body(b'{"a": 1, "a": 2, "a": 3}'), True),
    (JsonValue("a.b", (2,)), body(b'{"a": {"b": 1, "b": 2}, "a": {}}'), True),
    (JsonValue("a", (2,)), body(b'{"a": 1, "a": 3}'), False),
    (Not(JsonValue("a", (2,))), body(b'{"a": 1, "a": 2}'), None),
    (Not(JsonValue("a", (2,))), body(b'{"a": 2, "b": 1, "b": 2}'), False),
    (JsonValue("a", (2,)), body(b"{" + b'"a": 1,' * 99 + b'"a": 1}'), None),
    (JsonValue("a", (2,)), body(b"{" + b'"a": 1,' * 99 + b'"a": 2}'), True),
    (JsonValue("a", (2,)), body(gzip.compress(b'{"a": 2}')), True),
    (OutputMatches("^b$"), body(b"a\rb\rc"), True),
    *(
        (SECRET, body(pack(TEXT)), True)
        for pack in (gzip.compress, zlib.compress, bz2.compress, lzma.compress)
    ),
    *((SECRET, body(pack(b"other")), False) for pack in (gzip.compress, bz2.compress, lzma.compress, zipped)),
    *((SECRET, body(pack(TEXT)[:18]), None) for pack in (gzip.compress, bz2.compress, lzma.compress, zipped)),
    (SECRET, body(zipped(b"a", gzip.compress(TEXT))), True),
    (SECRET, body(gzip.compress(bytes(17 << 20) + TEXT)), None),
    (SECRET, body(b"\x28\xb5\x2f\xfdzstd"), None),
    (SECRET, body(b"x^2 + 1"), False),
    (SECRET, TEXT, True),
]


def test_each_row():
    found = (
        (each, answer[:99], each.evaluate(received(answer), None).holds, want) for each, answer, want in ROWS
    )
    assert [row for row in found if row[2] is not row[3]] == []


@pytest.mark.parametrize(
    ("bounds", "wanted"),
    [
        ((0, None), True),
        ((1, None), None),
        ((2, None), False),
        ((None, 3), True),
        ((None, 2), None),
        ((0, 3), True),
    ],
)
def test_a_count_is_told_only_if_the_responses_in_doubt_cannot_change_it(bounds, wanted):
    outputs = (Output(TEXT), Output(b"other"), Output(truncated=True))
    seen = [Observation(http_status=200, output=each) for each in outputs]
    redirect = Observation(http_status=302, output=Output(TEXT), is_interim=True)
    assert Responses(SECRET, *bounds).evaluate([redirect, *seen], None).holds is wanted


POST = b"POST / HTTP/1.1\r\n"


@pytest.mark.parametrize(
    ("pieces", "wanted"),
    [
        ([b"GET /?c=the%3Dsecret HTTP/1.1\r\n\r\n"], True),
        ([b"GET /?c=dGhlPXNlY3JldA%3D%3D HTTP/1.1\r\n\r\n"], True),
        ([POST + b"Content-Length: 10\r\nExpect: 100-continue\r\n\r\n", b"the=secret"], True),
        ([POST + b"Content-Length: 200010\r\n\r\n" + b"x" * 200_000 + b"the=secret"], True),
        ([b"SET the=secret\r\n"], True),
        ([POST + b"Content-Length: 5\r\n\r\nother"], False),
        ([POST + b"Content-Length: 10\r\n\r\nthe="], None),
        ([POST + b"Content-Encoding: br\r\nContent-Length: 1\r\n\r\n?"], None),
        ([b"\x16\x03\x01"], None),
    ],
)
def test_what_a_callback_was_sent(pieces, wanted):
    with CallbackListener() as listener, socket.create_connection(("127.0.0.1", listener.port)) as caller:
        for piece in pieces:
            caller.sendall(piece)
            answer = caller.recv(100)
        assert answer.startswith(b"HTTP/1.1 200")
        assert Callback("the=secret").evaluate([], {Callback.watched: listener.requests}).holds is wanted
