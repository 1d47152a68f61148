"""From a recording to the text of a Chain."""

import re
import sys
from collections.abc import Collection
from typing import Any
from urllib.parse import unquote

import yaml

from nyx_orch.orchestrator.drafts import curl, har, raw_http
from nyx_orch.orchestrator.drafts.recorded import BadRecording, Exchange, value_of
from nyx_orch.orchestrator.drafts.references import EarlierStep, Secrets, Substitutes, unused
from nyx_orch.orchestrator.drafts.request import Numeral, RequestWriter, mark
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.parse.yaml_parser import MARK

_ASSET = re.compile(r"(?i)[^?]*\.(avif|css|eot|gif|ico|jpe?g|m?js|map|otf|png|svg|ttf|webp|woff2?)(\?.*)?")
_PLAIN = re.compile(r"(?!(?i:none|null|true|false)$)[A-Za-z_/][\w/.-]*", re.ASCII)
_PAYLOAD = "the input that shows the bug. Write {{ payload }} in its place in the request"
_CONTROL = "a harmless input of the same kind"


def draft_chain(text: str, name: str, hosts: Collection[str], payload: str | None) -> tuple[str, list[str]]:
    """The spec, and notes on what was left out. Raises `BadRecording`."""
    notes: list[str] = []
    exchanges = _chosen(_read(text.lstrip(), notes), hosts, payload, notes)
    services: dict[str, str] = {}
    for host in dict.fromkeys(each.address.host for each in exchanges):
        word = re.match(r"(?:www\.)?(?!localhost)([a-z][a-z0-9]*)", host)
        services[host] = unused(word[1] if word else "web", services.values())
    # A secret may stand in an early request under a harmless name. So the first round only learns.
    secrets: Secrets = {}
    steps = _steps(exchanges, Substitutes(services, secrets, payload, in_part=False))
    # An id such as 7 is part of many values. Where it is a whole one, that is what was meant.
    in_part = not any("payload" in step for step in steps)
    steps = _steps(exchanges, substitutes := Substitutes(services, secrets, payload, in_part=in_part))
    if not any("payload" in step for step in steps):
        if payload is not None:
            raise BadRecording(
                "no request holds the text of --payload; give it as it is in one field or path"
            )
        steps[-1] |= {"payload": mark(_PAYLOAD), "control": mark(_CONTROL)}
    spec = {
        "apiVersion": "nyx-orch/v1",
        "kind": "Chain",
        "name": re.sub("[^a-z0-9]+", "-", name.lower())[:60].strip("-") or "draft",
        "environment": {
            "services": {
                service: {"command": mark(f"what starts a throwaway copy of {host} on 127.0.0.1:$PORT")}
                for host, service in services.items()
            }
        },
        "steps": steps,
        "oracle": mark(
            f"what shows the bug in the last step, {steps[-1]['id']}. Delete steps after the telling one"
        ),
    }
    head = f"# A draft. Fill in each {MARK.rstrip(':')}, and read it for secrets before you commit it.\n"
    if substitutes.variables:
        head += f"# Its credentials come from:{''.join(f' --env {name}' for name in substitutes.variables)}\n"
    return head + yaml.dump(spec, Dumper=_Dumper, sort_keys=False, width=sys.maxsize), notes


def _read(text: str, notes: list[str]) -> list[Exchange]:
    if text.startswith("{"):
        return list(har.read_har(text, notes))
    if text.startswith("<"):
        return raw_http.read_burp_items(text)
    if raw_http.REQUEST_LINE.match(text) or raw_http.ZAP_DIVIDER.match(text):
        return list(raw_http.read_messages(text))
    if re.search(r"(?im)\A[^']*? `\r?$|^Invoke-(WebRequest|RestMethod) ", text):
        raise BadRecording("PowerShell cannot be read; copy the request as cURL, for bash or cmd")
    if re.search(r"(?im)^[$ \t]*+(\S*[/\\])?curl(\.exe)?\s", text):
        # It may be pasted from a ticket, with Markdown's fences.
        return list(curl.read_curl(re.sub(r"(?m)^```\w*\r?$", "", text), notes))
    raise BadRecording("this is not a curl command, an HTTP request, Burp's XML or a HAR file")


def _chosen(
    found: list[Exchange], hosts: Collection[str], payload: str | None, notes: list[str]
) -> list[Exchange]:
    def is_incidental(each: Exchange) -> bool:
        if not each.answer.status or (
            payload and not payload.isalnum() and payload in unquote(each.address.target)
        ):
            return False
        is_preflight = each.method == "OPTIONS" and value_of(each.headers, "access-control-request-method")
        target, kind = each.address.target, value_of(each.answer.headers, "content-type")
        is_asset = _ASSET.fullmatch(target) or ("?" not in target and re.search("javascript|/css", kind))
        return bool(is_preflight or (each.method == "GET" and is_asset))

    wanted = [
        each
        for each in found
        if not hosts or {each.address.host, each.address.host.rpartition(":")[0]} & {*hosts}
    ]
    if found and not wanted:
        known = ", ".join(dict.fromkeys(each.address.host for each in found))
        raise BadRecording(f"no request is for that --host; they are for {known}")
    kept = [each for each in wanted if not is_incidental(each)] or wanted
    if len(kept) < len(wanted):
        places = ", ".join(each.place.split()[1] for each in wanted if is_incidental(each))
        notes.append(f"left out images, styles, scripts, fonts and preflights, which are numbers {places}")
    if not kept:
        raise BadRecording("it holds no request")
    if len(kept) > limits.STEPS:
        raise BadRecording(f"a chain has at most {limits.STEPS:,} steps; record less, or choose with --host")
    return kept


def _steps(exchanges: list[Exchange], substitutes: Substitutes) -> list[dict[str, Any]]:
    steps: list[dict[str, Any]] = []
    for exchange in exchanges:
        substitutes.service, substitutes.uses_payload = substitutes.services[exchange.address.host], False
        writer = RequestWriter(exchange, substitutes)
        http = writer.http()
        if _is_anonymous(exchange, exchanges):
            del http["client"]
        # From the path as it is written now, which holds no secret.
        words = re.findall(r"(?<=/)[a-z]{1,20}(?![\w%])", http["path"].partition("?")[0].lower())
        name = "_".join([re.sub("[^a-z]", "", exchange.method.lower())[:10] or "send", *words[-1:]])
        step: dict[str, Any] = {"id": unused(name, (each["id"] for each in steps)), "http": http}
        if writer.gaps:
            step["description"] = mark(f"mend this step, from {exchange.place}: {'; '.join(writer.gaps)}")
        if substitutes.uses_payload:
            step |= {"payload": {"literal": substitutes.payload}, "control": mark(_CONTROL)}
        elif (
            exchange.answer.status >= 300 and exchange.answer.status != 304 and exchange is not exchanges[-1]
        ):
            # A login that fails often answers 200, which would count as clean.
            step["check"] = {"http_status": exchange.answer.status}
        steps.append(step)
        substitutes.sources.append(EarlierStep(step["id"], exchange.answer))
        for cookie, value in exchange.answer.cookies().items():
            substitutes.jar[cookie] = value
            substitutes.learn(cookie, value)
    for step, source in zip(steps, substitutes.sources, strict=True):
        step |= {"outputs": source.outputs} if source.outputs else {}
    return steps


def _is_anonymous(exchange: Exchange, recording: list[Exchange]) -> bool:
    """Whether it went without cookies where others had them. Chrome may take them all out of a HAR."""
    has_cookies = value_of(exchange.headers, "cookie") or exchange.answer.cookies()
    return not has_cookies and any(value_of(each.headers, "cookie") for each in recording)


class _Dumper(yaml.SafeDumper):
    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: object) -> bool:
        return True

    def text(self, text: str) -> yaml.Node:
        if re.search("[\ud800-\udfff]", text):
            text = mark("a text that was not UTF-8")
        # Unquoted, `1e5` or `None` would not be text in a JSON body.
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if _PLAIN.fullmatch(text) else '"')

    def numeral(self, digits: Numeral) -> yaml.Node:
        tag = self.resolve(yaml.ScalarNode, digits, (True, False))  # type: ignore[no-untyped-call]
        return self.represent_scalar(tag, digits)


_Dumper.add_representer(str, _Dumper.text)
_Dumper.add_representer(Numeral, _Dumper.numeral)
