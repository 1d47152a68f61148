"""Access tables against a real server: what the grid calls "denied" must have been a refusal."""

import json

import jsonschema
import pytest

from support.command import ROOT, nyx, write
from support.specs import chain, errors, load, save

DESK = """
    import os
    from http.server import BaseHTTPRequestHandler, HTTPServer

    def answer(path, user):
        match path.split("/")[1:]:
            case ["login", name]:
                return 200, name
            case ["logout"]:
                return (200, "bye") if user else (401, "refused")
            case ["settings"]:
                return (200, "settings") if user == "ada" else (302, "")
            case ["signin"]:
                return 200, "refused"
            case ["home"]:
                return 200, "home"
            case ["tickets"]:
                return (200, "tickets") if user in ("sam", "ada") else (401, "refused")
            case ["export"]:
                return (200, "total") if user == "ada" or user and os.environ["BUG"] else (403, "refused")
            case ["mine"]:
                return (200, f"notes of {user}") if user else (401, "refused")
            case ["crash"]:
                return (200, "fine") if user == "ada" else (500, "refused")
        return 403, "refused"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            user = self.headers.get("Token") or self.headers.get("Cookie", "").removeprefix("sid=")
            status, body = answer(self.path, user)
            self.send_response(status)
            self.send_header("Location", "/signin")
            if self.path.startswith("/log"):
                self.send_header("Set-Cookie", f"sid={self.path[7:]}; Path=/")
            self.end_headers()
            self.wfile.write(body.encode())

        do_POST = do_GET

    HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def login(user, client="user", **keys):
    http = {"service": "web", "path": f"/login/{user}", "client": client}
    return [{"id": "login", "http": http, "outputs": {"token": {"regex": "(.+)"}}} | keys]


def checked(user, **keys):
    return login(user, check={"output_contains": user}, **keys)


def rule(name, *allow, http=None, **keys):
    request = {"service": "web", "path": f"/{name}"} | ({"client": "user"} if http is None else http)
    return {"id": name, "http": request, "allow": list(allow)} | keys


def table(*rules, bug="", roles=None, **keys):
    access = {
        "roles": {"guest": [], "support": checked("sam"), "admin": checked("ada")} | (roles or {}),
        "rejected_when": {"output_contains": "refused"},
        "rules": list(rules),
    }
    web = {"command": ["python3", "-S", "desk.py"], "env": {"BUG": "{{ vars.bug }}"}}
    own = {"steps": None, "oracle": None, "expect": None, "replay": 0, "settle": 0, "vars": {"bug": bug}}
    return chain(**own | keys, access=access, environment={"services": {"web": web}})


EXPORT, TICKETS = rule("export", "admin"), rule("tickets", "admin", "support")
BY_TOKEN = rule("export", "admin", http={"headers": {"Token": "{{ steps.login.outputs.token }}"}})
FOLLOWS = {"client": "user", "follow_redirects": True}
TABLES = {
    "desk": table(
        EXPORT,
        TICKETS,
        rule("home", "guest", "support", "admin"),
        rule("mine", "admin", shows={"output_contains": "of ada"}),
        rule("tikcets", "admin"),
        rule("crash", "admin"),
        rule("settings", "admin", http=FOLLOWS),
        rule("export", "admin", id="no-client", http={}),
        rule("tickets", "admin", "support", id="login"),
        rule("debug"),
        rule("debug", id="accepted", expect="not_confirmed"),
        rule("export", id="for-nobody"),
        bug="yes",
    ),
    "mended": table(EXPORT, baseline={"vars": {"bug": "yes"}}, replay=None),
    "known": table(BY_TOKEN | {"expect": "confirmed"}, bug="yes"),
    "logged-out": table(EXPORT, TICKETS, roles={"support": login("nobody")}),
    "sent-away": table(
        EXPORT,
        rule("settings", "admin", "support", http=FOLLOWS),
        roles={"support": login("nobody")},
    ),
    "logout": table(
        rule("logout", "admin", "support", http={"client": "user", "method": "POST"}),
        EXPORT,
        roles={"support": login("sam")},
        bug="yes",
    ),
    "closed": table(
        rule("export"),
        roles={"admin": checked("eve")},
        baseline={"vars": {"bug": "yes"}},
    ),
    "weak": table(EXPORT, TICKETS, roles={"support": checked("nobody")}),
    "no-admin": table(EXPORT, roles={"admin": login("ada", check={"http_status": 302})}),
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("access")
    write(folder, {"desk.py": DESK})
    for name, spec in TABLES.items():
        save(folder, spec | {"name": name}, f"{name}.yaml")
    done = nyx("apply", ".", "--json", "out.json", cwd=folder)
    return folder, done, json.loads((folder / "out.json").read_text())


@pytest.mark.parametrize(
    ("name", "verdict", "cells"),
    [
        ("desk/export", "confirmed oracle_fired", "denied open allowed"),
        ("desk/tickets", "not_confirmed rejected", "denied allowed allowed"),
        ("desk/home", "not_confirmed oracle_silent", "allowed allowed allowed"),
        ("desk/mine", "not_confirmed rejected", "denied hidden allowed"),
        ("desk/tikcets", "inconclusive witness_silent", "unclear unclear unclear"),
        ("desk/crash", "inconclusive step_failed", "unclear unclear allowed"),
        ("desk/settings", "not_confirmed rejected", "denied denied allowed"),
        ("desk/no-client", "inconclusive witness_silent", "unclear unclear unclear"),
        ("desk/login", "not_confirmed rejected", "denied allowed allowed"),
        ("desk/debug", "inconclusive unproven", "denied denied denied"),
        ("desk/accepted", "not_confirmed rejected", "denied denied denied"),
        ("desk/for-nobody", "confirmed oracle_fired", "denied open open"),
        ("closed/export", "fixed rejected", "denied denied denied"),
        ("sent-away/export", "inconclusive witness_silent", "denied unclear allowed"),
        ("logout/export", "confirmed oracle_fired", "denied open allowed"),
        ("mended/export", "fixed rejected", "denied denied allowed"),
        ("known/export", "confirmed oracle_fired", "denied open allowed"),
        ("logged-out/export", "inconclusive witness_silent", "denied unclear allowed"),
        ("logged-out/tickets", "inconclusive witness_silent", "denied locked_out allowed"),
        ("no-admin/export", "errored login_failed", "unclear unclear unclear"),
    ],
)
def test_each_rule_gives_a_result(run, name, verdict, cells):
    [result] = [each for each in run[2]["results"] if each["name"] == name]
    assert f"{result['verdict']} {result['reason']}" == verdict, result["message"]
    assert " ".join(cell["outcome"] for cell in result["cells"]) == cells
    assert result["ok"] == (verdict.startswith(("not_", "fixed")) or name == "known/export")


def test_the_grid_is_shown_again_from_the_record(run):
    folder, done, report = run
    jsonschema.validate(report, json.loads((ROOT / "schemas/report.schema.json").read_text()))
    for shown in (done, nyx("show", "desk", cwd=folder), nyx("report", "--html", "out.html", cwd=folder)):
        rows = [" ".join(line.split()) for line in shown.stdout.splitlines()]
        assert rows[rows.index("desk guest support admin") + 1] == "export denied 403 OPEN 200 allowed 200"
    assert rows[rows.index("weak guest support admin") + 1] == "export denied 403 unclear 403 allowed 200"
    assert '<td class="fired">OPEN 200</td>' in (folder / "out.html").read_text()
    assert "the role support fired" in done.stdout


@pytest.mark.parametrize(
    ("spec", "said"),
    [
        (table(EXPORT, roles={"support": login("sam")}), "`support` could be logged out unnoticed"),
        (
            table(EXPORT, rule("home", "guest", "support"), roles={"support": login("sam")}),
            "`support` could be logged out unnoticed",
        ),
        (table(EXPORT, roles={"support": checked("sam", client="sam")}), "not carry the login of `support`"),
        (table(rule("export", http={})), "not carry the login of `support`"),
        (table(BY_TOKEN, roles={"support": checked("sam", id="other")}), "login"),
        (table(rule("export", "amdin")), "there is no role `amdin`"),
        (table(EXPORT, EXPORT), "an earlier rule is called `export` too"),
        (table(EXPORT, oracle={"http_status": 200}), "exclude each other"),
        (table(EXPORT) | {"access": {"rules": [EXPORT]}}, "`access` lacks `roles`"),
        (table(EXPORT) | {"access": []}, "`access` cannot be"),
        (table(EXPORT, roles={"support": [{"id": "a"}]}), "nothing to do"),
        (table(rule("export", "{{ vars.bug }}"), bug="admin", baseline={"vars": {"bug": "guest"}}), "alter"),
    ],
)
def test_a_table_that_could_mislead_is_refused(tmp_path, spec, said):
    assert any(said in problem.message for problem in errors(tmp_path, spec))


def test_a_matrix_gives_a_table_for_each_combination(tmp_path):
    cases = load(tmp_path, table(EXPORT, TICKETS, matrix={"v": [1, 2]})).cases
    assert [case.subject.label for case in cases][1:3] == ["one/tickets[v=1]", "one/export[v=2]"]
