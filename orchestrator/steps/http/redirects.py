"""The request that a browser makes after a redirect, by the Fetch and URL standards."""

import re
from collections.abc import Collection
from urllib.parse import quote

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.spec.model import to_bytes
from nyx_orch.orchestrator.steps.http.message import Message

MOST_REDIRECTS = 10

_OF_THE_BODY = {
    "content-encoding",
    "content-language",
    "content-length",
    "content-location",
    "content-type",
    "transfer-encoding",
}
_REDIRECTS = (301, 302, 303, 307, 308)
_THIS_MACHINE = ("localhost", "127.0.0.1", "0.0.0.0", "[::1]", "[::]")
_OF_THE_HOST = {"authorization", "cookie", "host"}
_URL = re.compile(r"(?:([A-Za-z][A-Za-z0-9+.-]*):)?([^?#]*)(\?[^#]*)?")
_CONTROLS_AND_SPACE = "".join(map(chr, range(0x21)))


def redirected(message: Message, status: int | None, locations: list[str], address: str) -> Message | None:
    """None if the answer is no redirect, or leads away from the service at `address`."""
    if status not in _REDIRECTS or len(set(locations)) != 1:
        return None
    if not (url := _resolved(locations[0], message.target)):
        return None
    host, target = url
    message = replace(message, target=target)
    if host is not None and _bare(host) != _bare(message.header("host") or address):
        if host not in (address, address.replace("127.0.0.1", "localhost")):
            return None
        message = _without(message, _OF_THE_HOST)
        message = replace(message, headers=(("Host", host), *message.headers))
    method = message.method.upper()
    if (status in (301, 302) and method == "POST") or (status == 303 and method not in ("GET", "HEAD")):
        return replace(_without(message, _OF_THE_BODY), method="GET", body=None, content_type=None)
    return message


def may_lead_to(
    status: int | None, location: str, names: Collection[str], ports: Collection[int | None]
) -> bool:
    """Whether a redirect may mean a service with one of these names or ports.

    A server often gives its address as it knows it: nginx, for one, with the port inside its container.
    """
    url = _resolved(location, "/") if status in _REDIRECTS else None
    found = re.fullmatch(r"(.*?)(?::([0-9]{1,5}))?", _bare(url[0] or "")) if url else None
    if not found:
        return False
    return found[1] in names or (found[1] in _THIS_MACHINE and (not found[2] or int(found[2]) in ports))


def _resolved(location: str, base: str) -> tuple[str | None, str] | None:
    """The host, if it names one, and the target. `urljoin` differs from browsers on `\\`, `///` and `%2e`."""
    parts = _URL.match(re.sub(r"[\t\r\n]", "", location.strip(_CONTROLS_AND_SPACE)))
    if not parts or (parts[1] or "http").lower() not in ("http", "https"):
        return None
    host, path = None, parts[2].replace("\\", "/")
    query = parts[3] and _encoded(parts[3], but="\"'<>")
    if path.startswith("//") or (parts[1] or "").lower() == "https":
        authority, _, path = path.lstrip("/").partition("/")
        host, path = authority.rpartition("@")[2].lower(), f"/{path}"
    elif not path:
        return None, base if query is None else base.partition("?")[0] + query
    elif not path.startswith("/"):
        path = f"{base.partition('?')[0].rpartition('/')[0]}/{path}"
    return host, _encoded(_without_dots(path), but='"<>^`{}') + (query or "")


def _without_dots(path: str) -> str:
    kept: list[str] = []
    plain = ""
    for segment in path.split("/")[1:]:
        plain = segment.lower().replace("%2e", ".")
        if plain == "..":
            del kept[-1:]
        elif plain != ".":
            kept.append(segment)
    return "/" + "/".join([*kept, ""] if plain in (".", "..") else kept)


def _encoded(text: str, but: str) -> str:
    """Percent-encoded, except for visible ASCII that is not in `but`."""
    return quote(to_bytes(text), safe="".join(set(map(chr, range(0x21, 0x7F))) - set(but)))


def _bare(host: str) -> str:
    return re.sub(r":(80|443)?$", "", host.lower())


def _without(message: Message, names: set[str]) -> Message:
    return replace(message, headers=tuple(pair for pair in message.headers if pair[0].lower() not in names))
