"""A service that shows the exact bytes of a request, or gives exactly the answer that is asked for."""

import base64
import hashlib
import os
import re
import socketserver
import threading
import time
from urllib.parse import parse_qs

FIRST = iter([b"x" * 500 + b"HIT"])


def answer(status, body=b"", *headers):
    return b"\r\n".join([b"HTTP/1.1 %d X" % status, *headers, b"Content-Length: %d" % len(body), b"", body])


class Wire(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(lambda: self.rfile.readline() or b"\r\n", b"\r\n"))
        if not head:
            return
        length = re.search(rb"(?im)^content-length: (\d+)", head)
        request = head + b"\r\n" + self.rfile.read(int(length[1]) if length else 0)
        path, _, query = head.split(b" ")[1].decode("latin-1").partition("?")
        asked = parse_qs(query, encoding="latin-1")
        if "raw" in asked:
            self.wfile.write(asked["raw"][0].encode("latin-1"))
        elif path.startswith("/hops/") and (left := int(path[6:])):
            self.wfile.write(answer(302, b"", b"Location: %d" % (left - 1)))
        elif path == "/sleep":
            self.wfile.write(b"HTTP/1.1 200 X\r\n\r\n")
            time.sleep(1.2)
        elif path == "/long-at-first":
            self.wfile.write(answer(200, next(FIRST, b"ready")))
        else:
            self.wfile.write(answer(200, base64.b16encode(request) if "X-Hex" in str(head) else request))


def keep_busy():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    while True:
        hashlib.pbkdf2_hmac("sha256", b"a", b"b", 100_000)


if __name__ == "__main__":
    for _ in range(int(os.environ.get("BUSY_THREADS", 0))):
        threading.Thread(target=keep_busy, daemon=True).start()
    socketserver.ThreadingTCPServer(("127.0.0.1", int(os.environ["PORT"])), Wire).serve_forever()
