"""A help desk with a planted hole: whoever is logged in can export the customers."""

import os
import secrets
from http.server import BaseHTTPRequestHandler, HTTPServer

ROLES = {"sam": "support", "ada": "admin"}
PAGES = {
    "/tickets": ("3 open tickets", {"support", "admin"}),
    "/settings": ("settings", {"admin"}),
    "/export": ("12 customers in total", {"support", "admin"}),  # The hole: support should not be here.
}
sessions = {}


class Desk(BaseHTTPRequestHandler):
    def do_POST(self):
        session = secrets.token_hex()
        sessions[f"sid={session}"] = ROLES[self.path.removeprefix("/login/")]
        self.answer(200, "welcome", cookie=f"sid={session}; Path=/; HttpOnly")

    def do_GET(self):
        text, allowed = PAGES[self.path]
        if (role := sessions.get(self.headers["Cookie"])) in allowed:
            self.answer(200, text)
        else:
            self.answer(403 if role else 401, "refused")

    def answer(self, status, text, cookie=None):
        self.send_response(status)
        if cookie:
            self.send_header("Set-Cookie", cookie)
        self.end_headers()
        self.wfile.write(text.encode())


HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Desk).serve_forever()
