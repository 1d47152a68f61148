"""Hands out sessions, and says whose a session is."""

import json
import secrets
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import store


class Accounts(BaseHTTPRequestHandler):
    def do_POST(self):
        user = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["user"]
        token = secrets.token_hex(8)
        store.call("SET", f"session:{token}", user)
        self.answer(200, {"token": token})

    def do_GET(self):
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        user = store.call("GET", f"session:{token}")
        self.answer(200 if user else 401, {"user": user})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


ThreadingHTTPServer(("", 8000), Accounts).serve_forever()
