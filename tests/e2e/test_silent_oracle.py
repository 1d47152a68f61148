"""A silent oracle says what it looked at, and gives no secret away in that."""

import json

from support.command import nyx
from support.specs import chain, harness, run_table

SERVER = """\
import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Set-Cookie", "id=abc; HttpOnly")
        self.end_headers()
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""
TOKEN = "zq7-" + "k9x2w" * 20
USER = '{"user": {"role": "guest", "id": 7, "admin": false, "note": "a\\\\nb"}}'


def printing(text, oracle, setup="import os"):
    return harness(f"print({text}) or @PAYLOAD", code={"setup": setup}, oracle=oracle)


def at(path):
    return printing(f"'{USER}'", {"json": {"path": path, "equals": "7x"}})


def asking(oracle):
    fetch = {"http": {"service": "web", "path": "/{{ payload }}"}, "payload": "bad", "control": "good"}
    return chain(fetch, oracle=oracle, environment={"services": {"web": {"command": "python3 server.py"}}})


NEAR = {"output_contains": "owner: bob"}
TABLE = {
    "case": (
        'the nearest to "owner: bob" is `<p>Owner: Bob</p>`',
        printing(r"'a\n<p>Owner: Bob</p>\nb'", NEAR),
    ),
    "end": ('the nearest to "owner: bob" is `user: bob`', printing("'user: bob'", NEAR)),
    "far-down": ("is `owner: ann`", printing(r"'x\n' * 99999 + 'owner: ann\n' + 'x\n' * 99999", NEAR)),
    "cut": (
        "`owner: " + "\u20ac" * 9 + "`",
        printing("'owner: ' + chr(0x20ac) * 40", {"output_contains": "owner:!"}),
    ),
    "nothing-like-it": (None, printing("'own'", NEAR)),
    "secret": ("is `owner: ", printing("'owner: ' + os.environ['TOKEN']", NEAR)),
    "text": ('the JSON at "user.role" is text: `guest`', at("user.role")),
    "number": ("is a number: `7`", at("user.id")),
    "flag": ("is false", at("user.admin")),
    "escaped": ('"user.note" is text', at("user.note")),
    "missing": ('the JSON has nothing at "role"', at("role")),
    "header": (
        '; HttpOnly"',
        asking({"not": {"http_header": {"name": "set-cookie", "contains": "HttpOnly"}}}),
    ),
    "no-header": (
        'no header "X-Debug", only Server, Date, Set-Cookie',
        asking({"http_header": {"name": "X-Debug"}}),
    ),
}


def test_it_shows_what_it_met(tmp_path):
    flags = ("--env", "TOKEN", "--html", "report.html")
    results = run_table(tmp_path, TABLE, *flags, files={"server.py": SERVER}, env={"TOKEN": TOKEN})
    for name, (wanted, _) in TABLE.items():
        control, trigger = (run["looked_at"] for run in results[name]["runs"])
        assert (results[name]["verdict"], control, len(trigger)) == ("not_confirmed", [], bool(wanted)), name
        assert not wanted or wanted in trigger[0]
    assert TOKEN[:9] not in json.dumps(results) and "id=abc" not in json.dumps(results)
    page = (tmp_path / "report.html").read_text()
    assert "is `&lt;p&gt;Owner: Bob" in page
    assert TABLE["text"][0] in nyx("apply", "-v", "text.spec.yaml", cwd=tmp_path).stdout
