"""A site with a login, whose notes any user can read. Every token is new in each run."""

import json
import os
import secrets
from http.cookies import SimpleCookie
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

CSRF, BROWSER, SESSION, XSRF, BEARER = TOKENS = [f"a1{secrets.token_urlsafe()}" for _ in range(5)]
NOTES = {"ann": "Ann's list", "bob": "Bob's diary"}
LOGIN = f"""<link rel=stylesheet href=/site.css><form method=post action=/login>
<input value="{CSRF}" type="hidden" name="csrf"><input name=user><input name=password><button>Go</button>"""
HOME = """<body><script>(async () => {
  const xsrf = document.cookie.match(/xsrf=([^;]+)/)[1];
  const given = await (await fetch("/api/token", {method: "POST", headers: {"X-XSRF": xsrf}})).json();
  const headers = {Authorization: "Bearer " + given.data.access, "Content-Type": "application/json"};
  const body = JSON.stringify({owner: "bob", layout: "{{title}}"});
  const note = await (await fetch("/api/note", {method: "POST", headers, body})).text();
  document.body.innerHTML = "<pre>" + note;
})()</script>"""


class Site(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/login":
            self.answer(200, LOGIN, f"browser={BROWSER}")
        else:
            self.answer(200 if self.has("session", SESSION) else 403, HOME)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        if self.path == "/login":
            wanted = {"csrf": CSRF, "user": "ann", "password": os.environ["WEB_PASSWORD"]}
            is_own = self.headers["Origin"] == f"http://{self.headers['Host']}"
            if dict(parse_qsl(body)) == wanted and self.has("browser", BROWSER) and is_own:
                return self.answer(302, "", f"session={SESSION}; HttpOnly", f"xsrf={XSRF}")
            return self.answer(200, LOGIN)
        if self.path == "/api/token" and self.has("session", SESSION) and self.headers["X-XSRF"] == XSRF:
            return self.answer(200, json.dumps({"data": {"access": BEARER}}))
        if self.headers["Authorization"] == f"Bearer {BEARER}" and json.loads(body)["layout"] == "{{title}}":
            return self.answer(200, NOTES[json.loads(body)["owner"]])
        return self.answer(403, "")

    def has(self, name, value):
        return getattr(SimpleCookie(self.headers["Cookie"] or "").get(name), "value", None) == value

    def answer(self, status, text, *cookies):
        self.send_response(status)
        self.send_header("Content-Type", "text/html")
        self.send_header("Location", "/home")
        for cookie in cookies:
            self.send_header("Set-Cookie", cookie)
        self.end_headers()
        self.wfile.write(text.encode())


server = ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Site)
print(server.server_port, *TOKENS, flush=True)
server.serve_forever()
