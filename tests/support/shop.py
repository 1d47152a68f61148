"""A service for the tests of chains. Each path does one thing that a real service might."""

import gzip
import json
import os
import ssl
import sys
import threading
import time
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

COUNTS = {}


def later(action):
    threading.Timer(0.2, action).start()


class Shop(BaseHTTPRequestHandler):
    def route(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        _, verb, argument = (self.path + "//").split("/", 2)
        argument = unquote(argument.rstrip("/"))
        if argument == "good":
            return self.answer(200, "fine")
        return getattr(self, f"on_{verb.partition('?')[0]}", self.on_echo)(argument)

    do_GET = do_POST = do_PUT = route

    def answer(self, status, body="", **headers):
        data = body if isinstance(body, bytes) else body.encode()
        self.send_response(status)
        for name, value in ({"Content_Length": len(data)} | headers).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass

    def on_echo(self, _):
        asked = {"method": self.command, "path": self.path, "body": self.body.decode("latin-1")}
        self.answer(200, json.dumps(asked | {"headers": {k.lower(): v for k, v in self.headers.items()}}))

    def on_status(self, code):
        self.answer(int(code), Location="/echo")

    def on_login(self, _):
        self.answer(303, Set_Cookie="session=abc; Secure; Path=/", Location="/me")

    def on_away(self, _):
        self.answer(302, Location="http://canary.invalid/")

    def on_me(self, _):
        self.answer(200, "HIT" if self.headers.get("Cookie") == "session=abc" else "nobody")

    def on_count(self, key):
        COUNTS[key] = COUNTS.get(key, 0) + 1
        self.answer(200, json.dumps({"count": COUNTS[key]}))

    def on_secret(self, _):
        self.answer(200, os.environ["SECRET"])

    def on_log(self, text):
        print(text, file=sys.stderr)
        self.answer(200)

    def on_log_later(self, text):
        later(lambda: print(text))
        self.answer(403)

    def on_write(self, name):
        Path(name).write_text("HIT")
        self.answer(200)

    def on_fetch(self, url):
        self.answer(200, urllib.request.urlopen(url).read())

    def on_fetch_later(self, url):
        later(lambda: urllib.request.urlopen(url).read())
        self.answer(403)

    def on_gzip(self, text):
        self.answer(200, gzip.compress(text.encode() * 50), Content_Encoding="gzip")

    def on_brotli(self, _):
        self.answer(200, "???", Content_Encoding="br")

    def on_odd(self, _):
        self.wfile.write(b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nno colon\r\nAfter: 1\r\n\r\nHIT")

    def on_forbidden(self, status):
        try:
            os.listdir("/")
        except OSError as error:
            print(error, file=sys.stderr)
        self.answer(int(status))

    def on_short(self, _):
        self.answer(403, "half", Content_Length=99)

    def on_endless(self, pause):
        self.answer(200, Content_Length=2**40)
        while True:
            self.wfile.write(b"x" if float(pause) else b"x" * 65536)
            time.sleep(float(pause))

    def on_die(self, _):
        os._exit(9)

    def on_refuse_and_die(self, _):
        self.answer(403)
        os._exit(9)


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Shop)
    if len(sys.argv) > 1:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(sys.argv[1])
        server.socket = context.wrap_socket(server.socket, server_side=True)
    print("listening")
    server.serve_forever()
