"""A shop with the bugs that $BUGS names: a race, no rate limit, a cookie flag, a header and a stream."""

import os
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer

BUGS = os.environ["BUGS"].split()
LOCK, REDEEMED, GUESSES = threading.Lock(), [], []


def redeem():
    if REDEEMED:
        return (500, "oops") if "loser-crashes" in BUGS else (409, "<p>used")
    time.sleep(0.3)
    REDEEMED.append(1)
    return 200, '{"redeemed": true}'


def answer(path):
    if "broken" in BUGS:
        return 500, "oops"
    if path == "/redeem":
        with threading.Lock() if "race" in BUGS else LOCK:
            return redeem()
    if path == "/balance":
        return 200, f'{{"left": "{1 - len(REDEEMED)}.00"}}'
    if path == "/guess":
        GUESSES.append(1)
        return (429, "slow down") if len(GUESSES) > 3 and "no-limit" not in BUGS else (401, "wrong")
    if path == "/big":
        return 200, "x" * 900_000
    return 200, "maintenance" if "moved" in BUGS else "home"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = answer(self.path)
        self.send_response(status)
        if status == 200:
            self.send_header("Set-Cookie", f"sid={os.urandom(8).hex()}" + "; HttpOnly" * ("flag" not in BUGS))
            self.send_header("X-Other" if "frame" in BUGS else "X-Frame-Options", "DENY")
        self.end_headers()
        if self.path.startswith("/events/"):
            self.wfile.write(b"data: hello\n\n")
            time.sleep(0.05)
            self.wfile.write(
                b"data: HIT\n\n" if self.path.endswith("theirs") and "leak" in BUGS else b":\n\n"
            )
            time.sleep(60)
        self.wfile.write(body.encode())

    do_POST = do_GET


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    server = HTTPServer if "serial" in BUGS else ThreadingHTTPServer
    server(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
