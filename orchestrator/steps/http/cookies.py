"""A client's cookies, kept and chosen as RFC 6265 says.

`http.cookiejar` follows older rules: it rewrites values, and mishandles hosts that have no dot.
"""

import re
import time
from dataclasses import dataclass, field

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.conditions.cookie import SetCookie
from nyx_orch.orchestrator.steps.http.message import Message, Pairs

# The address of every service. They share their cookies, since a browser does not mind the port.
OWN_HOST = "127.0.0.1"

_MOST_COOKIES = 3000


@dataclass(frozen=True)
class _Cookie:
    name: str
    value: str
    domain: str
    is_host_only: bool
    path: str
    expires: float
    # The Set-Cookie that it came in.
    header: str

    def is_for(self, host: str | None, path: str) -> bool:
        if self.is_host_only:
            # The service's own address stands for whatever name other steps call it by.
            fits_host = host in (None, self.domain, OWN_HOST) or self.domain == OWN_HOST
        else:
            fits_host = host is None or _is_within(host, self.domain)
        fits_path = path == self.path or path.startswith(self.path.removesuffix("/") + "/")
        return fits_host and fits_path and self.expires > time.time()


@dataclass
class CookieJar:
    """`Secure` cookies are sent over HTTP too, as browsers do on loopback."""

    _cookies: dict[tuple[str, str, str], _Cookie] = field(default_factory=dict)

    def keep(self, set_cookie: str, host: str, target: str) -> str | None:
        """Store what one Set-Cookie header says. Gives the cookie's name, unless it is refused."""
        if not (cookie := _parsed(set_cookie, host, _path_of(target))):
            return None
        self._cookies[cookie.name, cookie.domain, cookie.path] = cookie
        if len(self._cookies) > _MOST_COOKIES:
            del self._cookies[next(iter(self._cookies))]
        return cookie.name

    def of_host(self, host: str) -> list[_Cookie]:
        return [cookie for cookie in self._cookies.values() if cookie.is_for(host, cookie.path)]

    def cookies_for(self, host: str | None, target: str) -> list[str]:
        """As `name=value`, longest path first. With no `host`, those of every host."""
        fitting = [cookie for cookie in self._cookies.values() if cookie.is_for(host, _path_of(target))]
        fitting.sort(key=lambda cookie: -len(cookie.path))
        return [f"{cookie.name}={cookie.value}" for cookie in fitting]

    def headers_for(self, message: Message) -> Pairs:
        """Its headers and the jar's cookies. A cookie of its own replaces the jar's of that name."""
        # A forged Host must not lose the session that the control keeps, or the bug would look refused.
        kept = self.cookies_for(None if message.host_is_payload else _host_of(message), message.target)
        own = [value for name, value in message.headers if name.lower() == "cookie"]
        given = {_name_of(cookie) for value in own for cookie in value.split(";")}
        if not (added := [cookie for cookie in kept if _name_of(cookie) not in given]):
            return message.headers
        others = (pair for pair in message.headers if pair[0].lower() != "cookie")
        return *others, ("Cookie", "; ".join(filter(None, [*own, *added])))

    def keep_all(self, set_cookies: list[str], message: Message) -> Message:
        """Of an answer to the message. Gives that without its own cookies that have now been set anew."""
        renewed = {self.keep(each, _host_of(message), message.target) for each in set_cookies}
        headers = []
        for name, value in message.headers:
            if name.lower() != "cookie":
                headers.append((name, value))
            elif left := [cookie for cookie in value.split(";") if _name_of(cookie) not in renewed]:
                headers.append((name, ";".join(left).lstrip()))
        return replace(message, headers=tuple(headers))


def _host_of(message: Message) -> str:
    return re.sub(r":\d*$", "", (message.header("host") or OWN_HOST).strip().lower())


def _name_of(cookie: str) -> str:
    return cookie.partition("=")[0].strip(" \t")


def _parsed(set_cookie: str, host: str, path: str) -> _Cookie | None:
    cookie = SetCookie.parse(set_cookie)
    if "=" not in set_cookie.partition(";")[0] or not cookie.name or re.search(r"[\r\n\0]", set_cookie):
        return None
    attributes = cookie.attributes
    domain = attributes.get("domain", "").removeprefix(".").lower()
    if domain and not _is_within(host, domain):
        return None
    own_path = attributes.get("path", "")
    return _Cookie(
        name=cookie.name,
        value=cookie.value,
        domain=domain or host,
        header=set_cookie,
        is_host_only=not domain or domain == OWN_HOST,
        path=own_path if own_path.startswith("/") else path.rpartition("/")[0] or "/",
        expires=cookie.expiry,
    )


def _is_within(host: str, domain: str) -> bool:
    is_address = re.fullmatch(r"[0-9.]+|\[.*", host)
    return host == domain or (host.endswith(f".{domain}") and not is_address)


def _path_of(target: str) -> str:
    path = re.sub(r"^https?://[^/]*", "", target).partition("?")[0]
    return path if path.startswith("/") else "/"
