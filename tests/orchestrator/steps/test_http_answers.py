"""However an answer that holds the marker is encoded, framed or cut, a search for it never says no."""

import gzip
import random
import socket
import zlib
from contextlib import suppress

import pytest

from nyx_orch.orchestrator.conditions.json_value import JsonValue
from nyx_orch.orchestrator.conditions.logic import AllOf
from nyx_orch.orchestrator.conditions.status_and_headers import HttpHeader, HttpStatus
from nyx_orch.orchestrator.conditions.text import OutputContains, OutputMatches
from nyx_orch.orchestrator.steps.http.wire import Response, receive


def json_equals(path, value, as_text=False):
    return JsonValue(path, (value,), as_text)


MOST = 4096
OK = b"HTTP/1.1 200 OK\r\n"
PACKERS = [
    ("gzip", lambda data: gzip.compress(data, mtime=0)),
    ("X-GZip", lambda data: gzip.compress(data[:9], mtime=0) + gzip.compress(data[9:], mtime=0)),
    ("deflate", zlib.compress),
    ("deflate", lambda data: zlib.compress(data, wbits=-15)),
    ("identity", bytes),
]
MARKERS = [
    ("utf-8", "utf-8", "clé"),
    ("gb2312", "gbk", "管理喆"),
    ("ISO-8859-1", "cp1252", "5 €"),
    ('"Shift_JIS"', "cp932", "管理①"),
    ("utf-16", "utf-16", "secret"),
    ("utf-16be", "utf-16-be", "secret"),
    ("utf-8", "utf-32", "secret"),
]


def received(answer, most=MOST, method="GET"):
    ours, theirs = socket.socketpair()
    response = Response()
    with ours, theirs:
        theirs.sendall(answer)
        theirs.shutdown(socket.SHUT_WR)
        with suppress(OSError):
            receive(ours, method, response, most, lambda: None, 5)
    return [*response.other_answers(most), response.observation(most)]


def holds(condition, answer, **options):
    return condition.evaluate(received(answer, **options), None).holds


def chunked(data, chance):
    chunks = []
    while data:
        size = chance.randint(1, len(data))
        chunks.append(b"%X%s\r\n%s\r\n" % (size, chance.choice([b"", b";a=b"]), data[:size]))
        data = data[size:]
    return b"".join(chunks) + b"0\r\n"


def some_answer(seed):
    """A marker, and an answer that says where it ends and has the marker in its body and its last header."""
    chance = random.Random(seed)
    label, codec, marker = chance.choice(MARKERS)
    body = f'{{"pad": "{"x" * chance.randrange(60)}",\r\n"key": "{marker}"\r\n}}'.encode(codec)
    headers = [f"Content-Type: application/json; charset={label}"]
    for name, pack in chance.choices(PACKERS, k=chance.randrange(4)):
        body = pack(body)
        headers.append(f"Content-Encoding: {name}")
    if chance.random() < 0.5:
        headers += [f"Content-Length: {len(body)}", "X-Key: found"]
    else:
        name, pack = chance.choice(PACKERS)
        headers.append(f"Transfer-Encoding: {name}, Chunked")
        body = chunked(pack(body), chance) + b"X-Key: found\r\n\r\n"
    interim = chance.choice(["", "HTTP/1.1 100 Continue\r\n\r\n"])
    return marker, (
        interim + chance.choice(["\r\n", "\n"]).join(["HTTP/1.1 200", *headers, "", ""])
    ).encode() + body


def searches(marker):
    return [
        OutputContains(marker),
        OutputMatches(f'^"key": "{marker}"$'),
        json_equals("key", marker),
        HttpHeader("x-key", "found"),
    ]


def test_a_whole_answer_is_read_whole():
    for seed in range(300):
        marker, answer = some_answer(seed)
        assert holds(AllOf(tuple(searches(marker))), answer), answer
        assert [holds(each, answer) for each in searches("absent")[:3]] == [False] * 3, answer


def test_no_cut_gives_a_no():
    for seed in range(25):
        marker, answer = some_answer(seed)
        for size in range(1, len(answer)):
            for seen in (received(answer[:size]), received(answer, most=size)):
                assert False not in [each.evaluate(seen, None).holds for each in searches(marker)], (
                    seed,
                    size,
                )


def test_no_wrong_length_or_encoding_gives_a_no():
    body = b'{"key": "secret"}'
    answers = [b"Content-Length: %d\r\n\r\n%s" % (size, body) for size in range(-1, 30)]
    answers.append(b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n" + body)
    packed = gzip.compress(body, mtime=0)
    spoilt = [packed[:size] for size in range(1, len(packed))]
    spoilt += [packed[:at] + bytes([packed[at] ^ 16]) + packed[at + 1 :] for at in range(len(packed))]
    answers += [
        b"Content-Encoding: gzip\r\n\r\n" + each for each in (*spoilt, body, gzip.compress(b"{}") + body)
    ]
    for header in (b"Content-Encoding: br", b"Content-Encoding: zstd, gzip", b"Transfer-Encoding: compress"):
        answers.append(header + b"\r\n\r\n" + gzip.compress(packed))
    for charset in (b"made-up", b"punycode", b"hex"):
        answers.append(b"Content-Type: text/plain; charset=%s\r\n\r\n" % charset + packed)
    for answer in answers:
        for search in (OutputContains("secret"), OutputMatches("secret"), json_equals("key", "secret")):
            assert holds(search, OK + answer) is not False, (search, answer)


@pytest.mark.parametrize(
    "answer",
    [
        "HTTP/1.1 103 Early Hints\r\nLink: clé\r\n\r\nHTTP/1.1 200 OK\r\n\r\n".encode(),
        OK + "Link : a\r\n clé\r\n\r\n".encode(),
        OK + "no colon\r\nLink: clé\r\n\r\n".encode("latin-1"),
    ],
)
def test_every_header_is_evidence(answer):
    assert holds(AllOf((HttpHeader("link", "clé"), HttpStatus((200,)))), answer)


@pytest.mark.parametrize(("method", "status"), [("HEAD", 200), ("GET", 204), ("GET", 304)])
def test_an_answer_that_has_no_body_may_still_leak_one(method, status):
    head = b"HTTP/1.1 %d X\r\nContent-Length: 6\r\n\r\n" % status
    found = [holds(OutputContains("secret"), head + body, method=method) for body in (b"", b"secret")]
    assert found == [False, True]


def test_what_is_kept_is_bounded():
    bomb = received(OK + b"Content-Encoding: gzip, gzip\r\n\r\n" + gzip.compress(gzip.compress(bytes(10**7))))
    assert (len(bomb[-1].output.data), bomb[-1].output.truncated) == (MOST, True)


def test_an_unknown_encoding_is_named():
    (doubt,) = OutputContains("a").evaluate(received(OK + b"Content-Encoding: br\r\n\r\n?"), None).doubts
    assert (doubt.reason, "Content-Encoding `br`" in doubt.message) == ("evidence_unreadable", True)
