"""Keeps invoices, and asks the accounts service who is calling."""

import json
import os
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import store

# The fix. It is a switch here, so that the example needs no git history for its baseline.
CHECK_OWNER = os.environ["CHECK_OWNER"] == "yes"


class Billing(BaseHTTPRequestHandler):
    def do_PUT(self):
        if not (user := self.caller()):
            return self.answer(401, {"error": "log in first"})
        invoice = json.loads(self.rfile.read(int(self.headers["Content-Length"]))) | {"owner": user}
        created = store.call("SET", self.path, json.dumps(invoice), "NX")
        return self.answer(201 if created else 409, {})

    def do_GET(self):
        if not (user := self.caller()):
            return self.answer(401, {"error": "log in first"})
        if not (invoice := json.loads(store.call("GET", self.path) or "null")):
            return self.answer(404, {"error": "no such invoice"})
        if CHECK_OWNER and invoice["owner"] != user:
            return self.answer(403, {"error": "not your invoice"})
        return self.answer(200, invoice)

    def caller(self):
        headers = {"Authorization": self.headers.get("Authorization", "")}
        request = urllib.request.Request(os.environ["ACCOUNTS_URL"] + "/whoami", headers=headers)
        try:
            with urllib.request.urlopen(request) as response:
                return json.load(response)["user"]
        except urllib.error.HTTPError:
            return None

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


ThreadingHTTPServer(("", 8000), Billing).serve_forever()
