"""Read `curl` commands."""

import base64
import re
from collections.abc import Iterator
from urllib.parse import quote_plus

from nyx_orch.orchestrator.drafts.recorded import (
    Address,
    BadRecording,
    Exchange,
    FormPart,
    Headers,
    values_of,
)
from nyx_orch.orchestrator.drafts.shell_words import ShellCommand, commands_in
from nyx_orch.orchestrator.spec.model import to_bytes

_LETTERS = """
    A:user-agent b:cookie c:cookie-jar d:data D:dump-header e:referer E:cert f:fail F:form
    g:globoff G:get H:header i:include I:head k:insecure K:config L:location m:max-time n:netrc N:no-buffer
    o:output O:remote-name r:range s:silent S:show-error T:upload-file u:user U:proxy-user v:verbose
    w:write-out x:proxy X:request 0:http1.0 4:ipv4 6:ipv6 #:progress-bar
"""
_SHORT = dict(each.split(":") for each in _LETTERS.split())
_AS_HEADER = {
    "user-agent": "User-Agent: {}",
    "referer": "Referer: {}",
    "cookie": "Cookie: {}",
    "range": "Range: bytes={}",
    "oauth2-bearer": "Authorization: Bearer {}",
}
_DATA = ("data", "data-ascii", "data-binary", "data-raw", "data-urlencode", "json")
# A step has no way to do what these do.
_GAPS = re.compile(r"anyauth|aws-sigv4|cert|config|digest|negotiate|netrc|ntlm")
# These two name all the options that are known. Any that is not used above says nothing of the request.
_TAKES_VALUE = re.compile(
    "|".join([*_AS_HEADER, *_DATA])
    + r"|aws-sigv4|cacert|cert|config|connect-timeout|connect-to|cookie-jar|dump-header|form|form-string"
    r"|header|key|max-redirs|max-time|noproxy|output|proxy|proxy-user|request|request-target|resolve|retry"
    r"|unix-socket|upload-file|url|url-query|user|write-out"
)
_TAKES_NONE = re.compile(
    r"anyauth|basic|compressed|digest|fail|fail-with-body|get|globoff|head|http[\d.]+(-prior-knowledge)?"
    r"|include|insecure|ipv[46]|location|location-trusted|negotiate|netrc|no-[a-z-]+|ntlm|path-as-is"
    r"|progress-bar|remote-name|show-error|show-headers|silent|ssl-no-revoke|tlsv[\d.]+|verbose"
)
_CURL = re.compile(r"(?i)(.*[/\\])?curl(\.exe)?")

Options = list[tuple[str, str]]


def read_curl(text: str, notes: list[str]) -> Iterator[Exchange]:
    for command in commands_in(text):
        if command.words[0] == "$":  # A prompt that was copied too.
            del command.words[0]
        if command.words and _CURL.fullmatch(command.words[0]):
            yield from _exchanges(command, list(_options(command)))
        else:
            notes.append(f"line {command.line}: left out a command that is not curl")


def _options(command: ShellCommand) -> Iterator[tuple[str, str]]:
    """Each by its long name, with its value."""
    words = command.words[:0:-1]
    while words:
        word = words.pop()
        if not word.startswith("-"):
            yield "url", word
            continue
        is_long = word.startswith("--")
        name, rest = (word[2:], "") if is_long else (_SHORT.get(word[1:2], ""), word[2:])
        shown = re.split(r"[^\w.-]", word)[0][:30] if is_long else word[:2]
        if _TAKES_VALUE.fullmatch(name):
            if not (rest or words):
                raise BadRecording(f"line {command.line}: curl's `{shown}` lacks its value")
            yield name, rest or words.pop()
        elif _TAKES_NONE.fullmatch(name):
            yield name, ""
            words += [f"-{rest}"] if rest else []
        else:
            raise BadRecording(f"line {command.line}: curl's option `{shown}` cannot be read; take it out")


def _exchanges(command: ShellCommand, options: Options) -> Iterator[Exchange]:
    place, given = f"line {command.line}", dict(options)
    gaps = [f"curl's `--{name}` was left out" for name in given if _GAPS.fullmatch(name)]
    if command.has_expansion:
        gaps.append("a `$...` of the shell was kept as text")
    headers = list(_headers(options, gaps))
    body = _body(options)
    query = [_encoded(value) for name, value in options if name == "url-query"]
    if "get" in given:
        if body is None:
            gaps.append("the query came from a file")
        query, body = [*query, body] if body and isinstance(body, str) else query, ""
    elif given.keys() & _DATA and not values_of(headers, "content-type"):
        kind = "json" if "json" in given else "x-www-form-urlencoded"
        headers.append(("Content-Type", f"application/{kind}"))
    if "url" not in given:
        raise BadRecording(f"{place}: this curl command has no URL")
    for url in (value for name, value in options if name == "url"):
        yield Exchange(
            place=place,
            method=_method(given),
            address=_address(url, query, given, place),
            headers=headers,
            body=body,
            follows_redirects=bool(given.keys() & {"location", "location-trusted"}),
            gaps=list(gaps),
        )


def _method(given: dict[str, str]) -> str:
    posts = given.keys() & {*_DATA, "form", "form-string"} and "get" not in given
    implied = "HEAD" if "head" in given else "PUT" if "upload-file" in given else "POST" if posts else "GET"
    return given.get("request", implied)


def _address(url: str, query: list[str], given: dict[str, str], place: str) -> Address:
    if "globoff" not in given:
        url = re.sub(r"\\([][{}])", r"\1", url)
    if not (address := Address.of(url if re.match(r"\w+://", url) else f"http://{url}")):
        raise BadRecording(f"{place}: the URL is not one of http or https")
    target = given.get("request-target", address.target)
    if query:
        target += ("&" if "?" in target else "?") + "&".join(query)
    return Address(address.scheme, address.user_info, address.host, target)


def _headers(options: Options, gaps: list[str]) -> Iterator[tuple[str, str]]:
    lines: Headers = [each for each in options if each[0] in ("header", "user", *_AS_HEADER)]
    for option, value in lines:
        if option == "user":
            yield "Authorization", f"Basic {base64.b64encode(to_bytes(value)).decode()}"
        elif value.startswith("@") if option == "header" else option == "cookie" and "=" not in value:
            gaps.append(f"curl's `--{option}` names a file, which was not read")
        else:
            name, colon, text = _AS_HEADER.get(option, "{}").format(value).partition(":")
            # `Name:` tells curl to send none, and `Name;` an empty one.
            if text.strip() or (not colon and name.endswith(";")):
                yield name.removesuffix(";"), text.strip()


def _body(options: Options) -> str | list[FormPart] | None:
    if parts := [_part(value, name == "form") for name, value in options if name in ("form", "form-string")]:
        return parts
    body = ""
    for name, value in options:
        names_file = re.match("[^=]*@" if name == "data-urlencode" else "@", value) and name != "data-raw"
        if name == "upload-file" or (name in _DATA and names_file):
            return None
        if name in _DATA:
            body += "&" * (bool(body) and name != "json")
            body += _encoded(value) if name == "data-urlencode" else value
    return body


def _encoded(pair: str) -> str:
    name, sign, value = pair.partition("=") if "=" in pair else ("", "", pair)
    return (name and name + sign) + quote_plus(to_bytes(value))


def _part(pair: str, has_syntax: bool) -> FormPart:
    name, _, value = pair.partition("=")
    if not has_syntax:
        return FormPart(name, value)
    value, *rest = re.split(r"; *(type|filename)=", value)
    said = {key: text.strip('"') for key, text in zip(rest[::2], rest[1::2], strict=True)}
    own_name = re.split(r"[/\\]", value[1:].strip('"'))[-1] if value.startswith("@") else None
    content = None if value.startswith(("@", "<")) else re.sub(r'(?s)\A"(.*)"\Z', r"\1", value)
    return FormPart(name, content, said.get("filename", own_name), said.get("type"))
