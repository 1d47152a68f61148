"""Exports invoices. It once checked for a login, but not whose invoice it is."""

import json
import os
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.request import Request, urlopen

INVOICES = {
    "a-1": {"tenant": "a", "note": "Thank you"},
    "b-1": {"tenant": "b", "note": os.environ["PRIVATE_NOTE"]},
}


class Billing(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/health":
            return self.answer(200, "ok")
        tenant = self.caller()
        invoice = INVOICES.get(self.path.removeprefix("/invoices/"))
        if tenant is None or invoice is None:
            return self.answer(404, "no such invoice")
        if invoice["tenant"] != tenant:
            return self.answer(403, "not your invoice")
        return self.answer(200, invoice)

    def caller(self) -> str | None:
        whoami = f"{os.environ['NYX_SERVICE_ACCOUNTS_URL']}/whoami"
        with urlopen(
            Request(whoami, headers={"Authorization": self.headers.get("Authorization", "")})
        ) as said:
            return json.load(said)["tenant"]

    def answer(self, status: int, body: object) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Billing).serve_forever()
