"""Runs in the sandbox, and imports nothing of nyx-orch. It visits one page as its job says.

Each thing that it sees is printed at once as a line of JSON, so that a page which hangs the browser
cannot take back what it has logged. The last line of a visit that came to its end has `done`.
"""

import json
import os
import re
import shutil
import sys
import time
from contextlib import suppress
from typing import Any

from playwright.sync_api import Browser, ConsoleMessage, Dialog, Error, Request, Response, sync_playwright

_VIEWPORT = 1024, 640
_MOST_TROUBLES = 20
# What a page's scripts depend on. Streams never end, and a picture that is missing hides no bug.
_NEEDED = ("document", "script", "xhr", "fetch")
# A picture's `onerror` runs only once it has failed.
_AWAITED = (*_NEEDED, "image", "stylesheet")
# The browser's own decisions, and an answer that there was nothing to show of.
_NO_FAULT = re.compile(
    r"^(?!net::)|ERR_(ABORTED|FAILED|BLOCKED_BY_\w+|HTTP_RESPONSE_CODE_FAILURE|INVALID_AUTH_CREDENTIALS)$"
)


def tell(**event: object) -> None:
    print(json.dumps(event), flush=True)


def first_line(error: Error) -> str:
    return error.message.partition("\n")[0]


class PageVisit:
    def __init__(self, browser: Browser, job: dict[str, Any]) -> None:
        self.job = job
        self.room = dict.fromkeys(("console", "message"), job["max_output"] + 1)
        self.troubles = 0
        self.pending: set[Request] = set()
        self.asked: set[str] = set()
        self.last_news = 0.0
        # The answer that the page is made of.
        self.answer: Response | None = None
        width, height = _VIEWPORT
        self.context = browser.new_context(
            viewport={"width": width, "height": height}, ignore_https_errors=True, accept_downloads=False
        )
        self.page = self.context.new_page()
        self.inspector = self.context.new_cdp_session(self.page)
        self.deadline = time.monotonic() + job["timeout"]
        self.context.on("console", self._logged)
        self.context.on("dialog", self._asked_the_user)
        self.context.on("weberror", lambda raised: self._write("message", f"Uncaught {raised.error.message}"))
        self.context.on("request", self._sent)
        self.context.on("response", self._answered)
        self.context.on("requestfinished", self._ended)
        self.context.on("requestfailed", self._ended)

    def run(self) -> None:
        began = time.monotonic()
        try:
            self.context.add_cookies(self.job["cookies"])
            self._open()
            if self.answer and self.answer.status >= 400 and self.job["stops_at_error"]:
                self.job["actions"] = []
            for kind, selector, text in self.job["actions"]:
                self._act(kind, selector, text)
            tell(elapsed=time.monotonic() - began)
            self._settle()
        except Error as error:
            tell(failed=first_line(error), timed_out=self._left() == 1)
        self._describe()
        tell(done=True)

    def _left(self) -> float:
        """In milliseconds. To Playwright zero means no limit."""
        return max(1.0, (self.deadline - time.monotonic()) * 1000)

    def _open(self) -> None:
        try:
            self.page.goto(self.job["url"], timeout=self._left())
        except Error as error:
            is_download = "Download is starting" in error.message
            code = re.search(r"net::\w+", error.message)
            if not (is_download or (code and _NO_FAULT.search(code[0]))):
                raise
            # The answer may be told after the failure.
            self.page.wait_for_timeout(100)
            if not self.answer or 300 <= self.answer.status < 400:
                raise

    def _act(self, kind: str, selector: str, text: str) -> None:
        element = self.page.locator(selector)
        try:
            if kind == "fill":
                element.fill(text, timeout=self._left())
            elif kind == "click":
                element.click(timeout=self._left())
            else:
                element.first.wait_for(state="attached", timeout=self._left())
        except Error as error:
            raise Error(f"`{kind}: {selector}` could not be done: {first_line(error)}") from None

    def _settle(self) -> None:
        """Until nothing is loading, and nothing new has been asked for during `settle`."""
        self.last_news = time.monotonic()
        # With a last `wait` the spec says when the page is ready, as one with a long poll has to.
        is_ready = [kind for kind, _, _ in self.job["actions"][-1:]] == ["wait"]
        awaited = ("document", "script") if is_ready else _AWAITED
        while True:
            self.page.wait_for_timeout(20)
            if (now := time.monotonic()) - self.last_news >= self.job["settle"]:
                # On a busy machine the page may be behind. It answers once it has caught up.
                with suppress(Error):
                    self.page.title()
                self._forget_shared_workers()
            loading = [each.url for each in self.pending if each.resource_type in awaited]
            if not loading and now - self.last_news >= self.job["settle"]:
                return
            if self._left() == 1:
                raise Error(f"it was still loading {min(loading, default='more')}")

    def _forget_shared_workers(self) -> None:
        """The end of the request for such a worker's script is never told."""
        if any(each.resource_type == "script" for each in self.pending):
            targets = self.inspector.send("Target.getTargets")["targetInfos"]
            workers = {each["url"] for each in targets if each["type"] == "shared_worker"}
            self.pending = {each for each in self.pending if each.url not in workers}

    def _describe(self) -> None:
        answers, request = [], self.answer and self.answer.request
        while request and (answer := request.response()):
            answers.append(
                {
                    "url": request.url,
                    "method": request.method,
                    "sent": request.headers_array(),
                    "body": (request.post_data_buffer or b"").decode("latin-1"),
                    "status": answer.status,
                    "headers": answer.headers_array(),
                }
            )
            request = request.redirected_from
        tell(answers=answers[::-1], cookies=self.context.cookies())
        # Chromium's own error page quotes the address, and with it the payload.
        if self.page.url.startswith("http"):
            tell(html=self._html()[: self.job["max_output"] + 1])
            with suppress(Error):
                self._photograph()

    def _html(self) -> str:
        # It fails while the page is being replaced.
        with suppress(Error):
            return self.page.content()
        self.page.wait_for_load_state(timeout=self._left())
        return self.page.content()

    def _photograph(self) -> None:
        """With all the text that is laid out, in frames and fields too, which is searched for secrets."""
        image = self.inspector.send("Page.captureScreenshot", {"format": "jpeg", "quality": 70})["data"]
        snapshot = self.inspector.send("DOMSnapshot.captureSnapshot", {"computedStyles": []})
        drawn, written = list[int](), list[int]()
        for document in snapshot["documents"]:
            nodes, shown = document["nodes"], document["layout"]["nodeIndex"]
            values = dict(enumerate(nodes["nodeValue"]))
            for kind in ("inputValue", "textValue"):
                values.update(zip(nodes[kind]["index"], nodes[kind]["value"], strict=True))
            drawn += document["layout"]["text"]
            written += (values[node] for node in shown)
        texts = ([snapshot["strings"][at] for at in each if at >= 0] for each in (drawn, written))
        # A secret may fill one element, or be spread over several.
        text = "\n".join(between.join(each) for each in texts for between in ("\n", ""))
        if len(text) + len(image) <= self.job["max_screenshot"]:
            tell(image=image, text=text)

    def _write(self, stream: str, text: str) -> None:
        if self.room[stream] > 0:
            tell(**{stream: f"{text}\n"[: self.room[stream]]})
            self.room[stream] -= len(text) + 1

    def _logged(self, message: ConsoleMessage) -> None:
        # What the browser says itself has no arguments. It may quote a payload that it refused to run.
        self._write("console" if message.args else "message", message.text)

    def _asked_the_user(self, dialog: Dialog) -> None:
        self._write("console", f"{dialog.type}: {dialog.message}")
        with suppress(Error):
            dialog.accept()

    def _sent(self, request: Request) -> None:
        if self._replaces_page(request):
            # The end of what the old page had asked for may never be told.
            self.pending.clear()
        self.pending.add(request)

    def _replaces_page(self, request: Request) -> bool:
        with suppress(Error):
            return request.is_navigation_request() and request.frame is self.page.main_frame
        return False

    def _answered(self, answer: Response) -> None:
        if self._replaces_page(answer.request):
            self.answer = answer
        elif answer.status >= 500:
            self._trouble("lacked", answer.request, f"HTTP {answer.status}")

    def _ended(self, request: Request) -> None:
        self.pending.discard(request)
        # A page that polls would never come to rest.
        if (address := request.url.partition("?")[0]) not in self.asked:
            self.asked.add(address)
            self.last_news = time.monotonic()
        if request.failure and not _NO_FAULT.search(request.failure):
            if is_page := self._replaces_page(request):
                tell(failed=f"{request.failure} at {request.url}", timed_out=False)
            if request.failure == "net::ERR_NAME_NOT_RESOLVED":
                self._trouble("blocked", request, request.failure)
            elif not is_page:
                self._trouble("lacked", request, request.failure)

    def _trouble(self, kind: str, request: Request, why: str) -> None:
        if request.resource_type in _NEEDED and self.troubles < _MOST_TROUBLES:
            self.troubles += 1
            tell(**{kind: f"{request.url.partition('?')[0]} ({why})"})


def main(job: dict[str, Any]) -> None:
    # The sandbox holds it to these ports. With the rules it asks for no other, and we learn of each try.
    rules = [f"MAP {host}:{port} 127.0.0.1:{port}" for port in job["ports"] for host in job["hosts"]]
    flags = [
        f"--host-resolver-rules={', '.join([*rules, 'MAP * ~NOTFOUND'])}",
        "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
        "--no-proxy-server",
        "--disable-site-isolation-trials",
        "--disable-gpu",
    ]
    with sync_playwright() as playwright:
        # The whole path of its temporary folder may be too long for a Unix socket.
        env: dict[str, Any] = {**os.environ, "TMPDIR": "."}
        browser = playwright.chromium.launch(
            executable_path=shutil.which(job["program"]), args=flags, env=env, timeout=0
        )
        visit = PageVisit(browser, job)
        tell(version=browser.version)
        try:
            visit.run()
        except Error as error:
            tell(failed=first_line(error), timed_out=False)
        # The sandbox ends the rest at once.
        os._exit(0)


if __name__ == "__main__":
    with open(sys.argv[1], encoding="utf-8") as file:
        main(json.load(file))
