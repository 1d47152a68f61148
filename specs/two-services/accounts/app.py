"""Hands out tokens, and tells other services whose a token is."""

import json
import os
import secrets
from http.server import BaseHTTPRequestHandler, HTTPServer

TENANTS: dict[str, str] = {}


class Accounts(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        token = secrets.token_hex(8)
        TENANTS[token] = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["tenant"]
        self.answer(200, {"token": token})

    def do_GET(self) -> None:
        tenant = TENANTS.get(self.headers.get("Authorization", "").removeprefix("Bearer "))
        self.answer(200, {"tenant": tenant})

    def answer(self, status: int, body: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Accounts).serve_forever()
