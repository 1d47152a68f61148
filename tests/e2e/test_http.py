"""Requests arrive at a real service as written, and all that it answers is evidence."""

import email
import json
import random
import sys
from urllib.parse import parse_qsl, unquote_to_bytes

import pytest

from support.command import ROOT, write
from support.specs import chain, errors, load, outcome, run_one, run_table

FIRED = "confirmed oracle_fired"
SILENT = "not_confirmed oracle_silent"
UNREADABLE = "inconclusive evidence_unreadable"
FILES = {"wire.py": (ROOT / "tests/support/wire_server.py").read_text()}
FINE = 'HTTP/1.1 200 OK\r\n\r\n{"role": "user"}'
IS_ADMIN = {"json": {"path": "role", "equals": "admin"}}
FOLLOW = {"follow_redirects": True}


def wired(*steps, env=None, **keys):
    services = {"web": {"command": ["python3", "wire.py"], "env": env or {}}}
    return chain(*steps, environment={"services": services}, expect="not_confirmed", **keys)


def ask(path="/", step=None, **http):
    return {"http": {"service": "web", "path": path} | http} | (step or {})


def raw(status, *headers, body=""):
    return "\r\n".join([f"HTTP/1.1 {status} X", *headers, "", body])


def answering(answer, step=None, **http):
    """A step whose trigger gets this answer."""
    values = {"payload": answer, "control": FINE}
    return ask("/?raw={{ payload | urlencode }}", values | (step or {}), **http)


def told(answer, path="/", step=None, **http):
    return ask(path, step, query={"raw": answer}, **http)


def moved(*headers, body=""):
    return raw(302, "Location: /next", *headers, body=body)


def sent(folder, *steps):
    """The head and the body of what the service got last, for each step."""
    write(folder, FILES)
    for step in steps:
        step["http"]["headers"] = step["http"].get("headers", {}) | {"X-Hex": "1"}
    result = run_one(folder, wired(*steps))
    taken = result["runs"][0]["steps"]
    assert len(taken) == len(steps), result["message"]
    requests = (bytes.fromhex(step["output"]["text"]).partition(b"\r\n\r\n") for step in taken)
    return [(head.decode(errors="surrogateescape").split("\r\n"), body) for head, _, body in requests]


def values(head, name):
    return [line.partition(": ")[2] for line in head if line.startswith(f"{name}: ")]


ANSWERS = {
    "body-of-a-redirect": (FIRED, wired(answering(moved(body="HIT"), **FOLLOW))),
    "header-of-a-redirect": (
        FIRED,
        wired(
            answering(moved("X-Key: 1"), **FOLLOW),
            oracle={"http_status": 302, "http_header": {"name": "x-key"}},
        ),
    ),
    "json-of-a-redirect": (
        FIRED,
        wired(answering(moved(body='{"role": "admin"}'), **FOLLOW), oracle=IS_ADMIN),
    ),
    "cut-redirect": (
        "inconclusive output_truncated",
        wired(answering(moved(body="x" * 500 + "HIT"), **FOLLOW), sandbox={"max_output": 400}),
    ),
    "only-the-redirect-is-protected": (
        UNREADABLE,
        wired(
            answering(
                moved("X-Frame-Options: DENY"), {"control": raw(200, "X-Frame-Options: DENY")}, **FOLLOW
            ),
            oracle={"not": {"http_header": {"name": "X-Frame-Options"}}},
        ),
    ),
    "followed-redirect-is-no-refusal": (
        "inconclusive rejection_missing",
        wired(answering(moved(), {"rejected_when": {"http_status": 302}}, **FOLLOW)),
    ),
    "redirect-without-the-port": (
        UNREADABLE,
        wired(answering(raw(301, "Location: http://127.0.0.1/files/"), **FOLLOW)),
    ),
    "redirect-to-the-services-name": (
        UNREADABLE,
        wired(answering(raw(302, "Location: http://web:8000/files/"), **FOLLOW)),
    ),
    "redirect-to-another-site": (SILENT, wired(answering(raw(302, "Location: //login.test/"), **FOLLOW))),
    "query-beside-a-fragment": (
        FIRED,
        wired(
            ask("/a#top", {"payload": "bad", "control": "good"}, query={"q": "{{ payload }}"}),
            oracle={"output_contains": "GET /a?q=bad#top "},
        ),
    ),
    "invalid-cookie-attribute-is-ignored": (
        FIRED,
        wired(
            answering(
                moved("Set-Cookie: s=HIT; Max-Age=60; Max-Age=x; Expires=Thu, 01 Jan 1970 00:00:00 GMT"),
                client="a",
                **FOLLOW,
            )
        ),
    ),
    "ten-redirects": (SILENT, wired(ask("/hops/{{ payload }}", {"payload": 10, "control": 0}, **FOLLOW))),
    "eleven-redirects": (
        "inconclusive step_failed at s0",
        wired(ask("/hops/{{ payload }}", {"payload": 11, "control": 0}, **FOLLOW)),
    ),
    "not-json": (UNREADABLE, wired(answering(raw(200, body='Notice {"role": "admin"}')), oracle=IS_ADMIN)),
    "not-json-but-rejected": (
        "not_confirmed rejected at s0",
        wired(answering(raw(403, body="<p>No"), {"rejected_when": {"http_status": 403}}), oracle=IS_ADMIN),
    ),
    "unreadable-input-of-a-later-step": (
        UNREADABLE,
        wired(answering(raw(200, "Content-Encoding: br", body="?")), {"run": 'echo "$NYX_PREV_OUTPUT"'}),
    ),
    "stopped-answer-is-not-clean": (
        "errored control_failed at s0",
        wired(
            ask("/sleep", {"rejected_when": {"slower_than": "100ms", "http_status": 500}}), answering(moved())
        ),
    ),
    "cut-try-is-not-forgotten": (
        "inconclusive output_truncated",
        wired(
            answering(moved()),
            ask("/long-at-first", {"until": {"output_contains": "ready"}}),
            sandbox={"max_output": 400},
        ),
    ),
    "cookies-of-the-whole-chain": (
        FIRED,
        wired(
            told(
                moved("Set-Cookie: a=1", "Set-Cookie: b=2"),
                step={"outputs": {"all": {"header": "set-cookie"}}},
                **FOLLOW,
            ),
            {"run": ["echo", "{{ steps.s0.outputs.all.splitlines() | join('+') }}"]},
            oracle={"output_contains": "a=1+b=2"},
        ),
    ),
    "forged-host-keeps-the-session": (
        FIRED,
        wired(
            told(raw(200, "Set-Cookie: s=1"), client="a", headers={"Host": "shop.test"}),
            ask(
                "/",
                {"payload": "evil.test", "control": "shop.test"},
                client="a",
                headers={"Host": "{{ payload }}"},
            ),
            oracle={"output_contains": "evil.test\r\nCookie: s=1"},
        ),
    ),
}


def test_verdicts(tmp_path):
    results = run_table(tmp_path, ANSWERS, "--chain-jobs", "4", files=FILES)
    wrong = {n: (outcome(r), r["message"]) for n, r in results.items() if outcome(r) != ANSWERS[n][0]}
    assert (wrong, len(results)) == ({}, len(ANSWERS))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how long a thread waited for a core")
def test_the_waits_of_other_threads_do_not_excuse_a_slow_request(tmp_path):
    write(tmp_path, FILES)
    step = ask("/{{ payload }}", {"payload": "sleep", "control": "quick"})
    result = run_one(tmp_path, wired(step, env={"BUSY_THREADS": 3}, oracle={"slower_than": "1s"}))
    assert outcome(result) in (FIRED, "inconclusive timed_out")


def test_any_text_arrives_as_written(tmp_path):
    chance = random.Random(1)
    pieces = [*"aZ0 /?#&=+%;:,.\"'\\<>\r\n\0\té管😀", "..", "%2f", "--", "{{7*7}}", "\r\n\r\n"]
    texts = ["".join(chance.choices(pieces, k=chance.randint(1, 12))) for _ in range(15)]
    steps = []
    for text in texts:
        payload, given = {"payload": {"hex": text.encode().hex()}}, "{{ payload }}"
        steps += [
            ask(
                "/p/{{ payload | urlencode }}",
                payload,
                method="pUt",
                query={given: given},
                json={given: [given]},
            ),
            ask("/", payload, form={"a": [given, given]}),
            ask("/", payload, multipart={"a": [given, {"filename": "f", "content": given}]}),
            ask("/", payload, body=given, headers={"x-A": "{{ payload | b64encode }}"}),
        ]
    got = iter(sent(tmp_path, *steps))
    for text in texts:
        head, body = next(got)
        method, target, _ = head[0].split(" ")
        path, _, query = target.partition("?")
        assert (method, path.count("/"), unquote_to_bytes(path[3:])) == ("pUt", 2, text.encode())
        assert (parse_qsl(query), json.loads(body)) == ([(text, text)], {text: [text]})
        assert parse_qsl(next(got)[1].decode()) == [("a", text)] * 2
        assert [part.get_payload(decode=True) for part in parts(*next(got))] == [text.encode()] * 2
        head, body = next(got)
        assert (body, len(values(head, "x-A"))) == (text.encode(), 1)


def parts(head, body):
    (content_type,) = values(head, "Content-Type")
    return email.message_from_bytes(f"Content-Type: {content_type}\r\n\r\n".encode() + body).get_payload()


def test_multipart_keeps_its_boundary_and_its_fields(tmp_path):
    form = {
        "meta": {"content": "{}", "content_type": "application/json"},
        "f": {"filename": "", "content": "x"},
    }
    types = ["multipart/form-data", 'multipart/mixed; boundary="my own"']
    for head, body in sent(
        tmp_path, *(ask(multipart=form, headers={"Content-Type": each}) for each in types)
    ):
        assert [(part.get_filename(), part.get_content_type()) for part in parts(head, body)] == [
            (None, "application/json"),
            ("", "application/octet-stream"),
        ]


def test_redirects_change_the_request_as_a_browser_does(tmp_path):
    wanted = {
        (301, "POST"): "GET",
        (302, "POST"): "GET",
        (302, "PUT"): "PUT",
        (303, "PUT"): "GET",
        (307, "POST"): "POST",
        (308, "DELETE"): "DELETE",
    }
    steps = (
        told(raw(status, "Location: ../b c?d e#f"), "/x/y/z", method=method, json=[1], **FOLLOW)
        for status, method in wanted
    )
    for method, (head, body) in zip(wanted.values(), sent(tmp_path, *steps), strict=True):
        assert head[0] == f"{method} /x/b%20c?d%20e HTTP/1.1"
        kept = (b"", []) if method == "GET" else (b"[1]", ["application/json"])
        assert (body, values(head, "Content-Type")) == kept


def test_the_steps_cookie_replaces_the_jars_until_it_is_set_anew(tmp_path):
    shop = {"Host": "www.shop.test:8000"}
    own = shop | {"Cookie": "role=admin"}
    got = sent(
        tmp_path,
        told(
            raw(200, "Set-Cookie: id=1; Domain=shop.test", "Set-Cookie: role=user"), client="a", headers=shop
        ),
        ask(client="a", headers=own),
        ask(client="a", headers={"Host": "other.test"}),
        told(moved("Set-Cookie: role=guest"), client="a", headers=own, **FOLLOW),
    )
    assert [values(head, "Cookie") for head, _ in got[1:]] == [["role=admin; id=1"], [], ["id=1; role=guest"]]


SPEC = """\
apiVersion: nyx-orch/v1
kind: Chain
name: one
vars: {n: 5}
environment: {services: {web: {command: [x]}}}
steps:
  - id: a
    payload: '%s'
    http: {service: web, path: "/{{ payload | urlencode }}", %s}
oracle: %s
"""


def spec(http, payload="7", oracle="{output_contains: x}"):
    return SPEC % (payload, http, oracle)


def message(folder, text):
    (case,) = load(folder, text).cases
    return case.current.steps[0].action.message.sample


@pytest.mark.parametrize(
    ("written", "payload", "wanted"),
    [
        ("[19.90, 1e3, -0, 1E-2, 5, true, null]", "7", "[19.90, 1e3, -0, 1E-2, 5, true, null]"),
        ("['19.90', !!str 1e3, 007, 'True', no]", "7", '["19.90", "1e3", "007", "True", "no"]'),
        (
            '["{{ payload | int }}", "{{ payload | float + 1 }}", "{{ payload == \'7\' }}"]',
            "7",
            "[7, 8.0, true]",
        ),
        (
            '["{{ payload }}", "{{ vars[\'n\'] }}", "{{ payload | int }}!", "{{ payload }}}"]',
            "7",
            '["7", "5", "7!", "7}"]',
        ),
        ('["{{ payload | int }}{{ 1 }}", "{{ payload | int | string }}"]', "7", '["71", "7"]'),
        ('{a: "{{ payload | fromjson }}"}', '{"b":1.10,"b":2}', '{"a": {"b":1.10,"b":2}}'),
        ("\"{{ {'a': {'b': (payload | fromjson).c}} }}\"", '{"c": null}', '{"a": {"b": null}}'),
    ],
)
def test_a_json_body_has_the_types_that_were_written(tmp_path, written, payload, wanted):
    assert message(tmp_path, spec(f"json: {written}", payload)).body.decode() == wanted


@pytest.mark.parametrize(
    ("text", "says"),
    [
        (spec("json: {a: [True]}"), "would be text"),
        (spec("method: GET", oracle="{json: {path: a, equals: {b: None}}}"), "would be text"),
        (spec('json: "{{ payload | int }}"', "1 or 1=1"), "no number"),
        (spec('json: "{{ payload | fromjson }}"', "{"), "JSONDecodeError"),
        (spec('headers: {content-length: 2}, body: "ab{{ payload }}"'), "has 3 bytes"),
        (spec('headers: {Content-Length: "{{ vars.n }}"}'), "has 0 bytes"),
        (spec('headers: {Host: "{{ nothing }}"}'), "not defined"),
    ],
)
def test_what_would_not_arrive_as_meant_is_refused(tmp_path, text, says):
    (problem,) = errors(tmp_path, text)
    assert says in problem.message


@pytest.mark.parametrize(
    "headers",
    ["Content-Length: 3", 'Content-Length: "{{ payload }}"', "Content-Length: 7, Transfer-Encoding: x"],
)
def test_a_length_that_is_right_or_is_the_attack_is_sent(tmp_path, headers):
    assert message(tmp_path, spec(f"headers: {{{headers}}}, body: abc")).header("content-length") in (
        "3",
        "7",
    )


def test_a_length_that_fits_only_the_payload_decides_nothing(tmp_path):
    write(tmp_path, FILES)
    step = ask(
        "/", {"payload": "bad", "control": "good"}, body="{{ payload }}", headers={"Content-Length": 3}
    )
    assert outcome(run_one(tmp_path, wired(step))) == "errored control_failed at s0"
