"""From what the driver told to the step's attempt. A visit that did not come to its end never says "no"."""

import binascii
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from nyx_orch.backends.contract import Outcome, Output, TimedOut
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.observations import Observation, Request, Screenshot
from nyx_orch.orchestrator.results import Fault, Reason
from nyx_orch.orchestrator.spec.problems import shortened
from nyx_orch.orchestrator.steps.attempt import Attempt
from nyx_orch.orchestrator.steps.browser.installation import GET_CHROMIUM
from nyx_orch.orchestrator.steps.process.endings import last_words, outcome_faults

# They would bury the headers that tell something.
_ALWAYS_SENT = ("accept", "sec-", "upgrade-insecure-requests", "user-agent", "connection")


class Told:
    """The driver's lines. The last may be cut short."""

    def __init__(self, printed: bytes) -> None:
        self._events: list[dict[str, Any]] = []
        for line in printed.splitlines():
            with suppress(ValueError):
                self._events.append(json.loads(line))

    def all(self, key: str) -> list[Any]:
        return [event[key] for event in self._events if key in event]

    def first(self, key: str, default: Any = None) -> Any:
        return next(iter(self.all(key)), default)

    def text(self, key: str) -> Output:
        return Output("".join(self.all(key)).encode(errors="replace"))


def attempt_from(
    told: Told, outcome: Outcome, was_killed: bool, services: Mapping[int, str], most: int
) -> Attempt:
    *earlier, last = [_answer(each, services) for each in told.first("answers", ())] or [Observation()]
    image = told.first("image")
    seen = replace(
        last,
        is_interim=False,
        output=told.text("html").cut_to(most),
        console=told.text("console").cut_to(most),
        stderr=told.text("message").cut_to(most),
        screenshot=image and Screenshot(binascii.a2b_base64(image), told.text("text").data),
        cookies=tuple(f"{each['name']}={each['value']}" for each in told.first("cookies", ())),
        elapsed=told.first("elapsed", outcome.duration),
    )
    faults = list(outcome_faults(outcome, "the browser"))
    faults += (
        Fault(Reason.EVIDENCE_UNREADABLE, f"the page did not get {each}") for each in told.all("lacked")[:1]
    )
    was_killed |= isinstance(outcome.status, TimedOut)
    if broken := _failure(told, outcome, was_killed):
        seen = replace(seen, http_status=None, ending=broken)
        if not told.first("version"):
            faults.append(Fault(Reason.SETUP_FAILED, broken))
        elif was_killed or told.first("timed_out"):
            faults.append(Fault(Reason.TIMED_OUT, broken))
    # The sandbox's own list of denials is of what Chromium tries at every start.
    blocked = told.first("blocked")
    return Attempt(
        seen=seen,
        earlier=tuple(earlier),
        faults=tuple(faults),
        broken=broken,
        denial=f"the page may not reach {blocked}" if blocked else "",
        versions={"chromium": told.first("version")} if told.first("version") else {},
    )


def _failure(told: Told, outcome: Outcome, was_killed: bool) -> str:
    if not told.first("version"):
        if b"process_singleton" in outcome.stderr.data:
            return f"this Chromium needs a Unix socket, which the sandbox cannot give here: {GET_CHROMIUM}"
        return f"the browser did not start{last_words(Observation(stderr=outcome.stderr))}"
    if failed := told.first("failed"):
        return f"the page failed: {shortened(failed, 2000)}"
    if not told.first("done"):
        return "the page was still busy at the timeout" if was_killed else "the browser ended early"
    return "" if told.first("answers") else "the page got no answer"


def _answer(told: dict[str, Any], services: Mapping[int, str]) -> Observation:
    sent, headers = (tuple((h["name"], h["value"]) for h in told[key]) for key in ("sent", "headers"))
    url = urlsplit(told["url"])
    request = Request(
        service=services.get(url.port or 0, url.netloc),
        method=told["method"],
        target=url.path + (url.query and f"?{url.query}"),
        headers=tuple(each for each in sent if not each[0].lower().startswith(_ALWAYS_SENT)),
        body=told["body"].encode("latin-1"),
    )
    status = told["status"]
    return Observation(
        request=request, http_status=status, http_headers=headers, is_interim=True, ending=f"HTTP {status}"
    )
