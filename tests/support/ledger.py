"""A service that remembers, to test shared environments. $BUGS names the paths that check nothing."""

import os
import sys
import threading
import traceback
import urllib.request
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

BUGS = os.environ["BUGS"].split()
UNDONE = ""
STATE = {"refused": 0, "deleted": set(), "is_admin": False, "cache": {}}


def later(seconds, action):
    threading.Timer(seconds, action).start()


def fail():
    try:
        raise ValueError("no")
    except ValueError:
        traceback.print_exc()


class Ledger(BaseHTTPRequestHandler):
    """/PATH/OWNER shows an invoice. Only ann's is permitted, and the query says what else happens."""

    def do_GET(self):
        url = urlsplit(self.path)
        _, path, owner = url.path.split("/")
        query = dict(parse_qsl(url.query))
        if "cached" in query:
            answer = STATE["cache"].setdefault(self.path, self.answer(path, owner, query))
        else:
            answer = self.answer(path, owner, query)
        self.send_response(answer[0])
        self.send_header("Content-Length", len(answer[1]))
        self.end_headers()
        self.wfile.write(answer[1].encode())

    do_POST = do_GET

    def answer(self, path, owner, query):
        self.change_state(path, owner, query)
        if path in ("reset", "delete", "promote", "queue"):
            return 200, "done"
        if STATE["refused"] >= int(os.environ.get("LOCK_AT", 999)):
            return 403, "locked"
        if owner == "ann":
            return 200, "your invoice"
        if "dies" in query:
            later(0.2, lambda: os._exit(1))
        if owner in STATE["deleted"] or STATE["refused"] >= int(os.environ.get("BLOCK_AT", 999)):
            return 403, "no"
        if STATE["is_admin"] or {path, self.headers["X-Path"]} & {*BUGS, UNDONE}:
            STATE["is_admin"] |= self.command == "POST"
            return 200, f"HIT: the invoice of {owner} {os.environ.get('SECRET', '')}"
        if "swallows" in query:
            later(0.2, fail)
            return 200, "nothing"
        STATE["refused"] += 1
        return 429 if STATE["refused"] > int(query.get("limit", 999)) else 403, "no"

    def change_state(self, path, owner, query):
        if path == "reset":
            STATE.update(refused=0, deleted=set())
        if path == "delete":
            STATE["deleted"].add(owner)
        if path == "promote":
            STATE["is_admin"] = True
        if path == "queue":
            STATE["queued"] = query["text"]
        # What an earlier spec queued comes out just as a later one sends its payload.
        if path == "z" and owner == "bob" and (text := STATE.pop("queued", "")):
            print(text, file=sys.stderr, flush=True)
            if text.startswith("http://127.0.0.1:"):
                urllib.request.urlopen(text).close()

    def log_message(self, *_):
        print("asked", self.path, file=sys.stderr, flush=True)


if starts := os.environ.get("STARTS"):
    with open(starts, "a") as file:
        print(os.environ["GROUP"], file=file)
HTTPServer((os.environ.get("HOST", "127.0.0.1"), int(os.environ["PORT"])), Ledger).serve_forever()
