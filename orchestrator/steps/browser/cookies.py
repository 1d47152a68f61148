"""Carry a cookie jar into the browser and back, with the attributes that decide what a script may read."""

import time
from collections.abc import Iterator
from typing import Any

from nyx_orch.orchestrator.conditions.cookie import SetCookie
from nyx_orch.orchestrator.steps.http.cookies import OWN_HOST, CookieJar


def for_browser(jar: CookieJar) -> Iterator[dict[str, Any]]:
    for cookie in jar.of_host(OWN_HOST):
        attributes = SetCookie.parse(cookie.header).attributes
        same_site = attributes.get("samesite", "").title()
        yield {
            "name": cookie.name,
            "value": cookie.value,
            "domain": OWN_HOST,
            "path": cookie.path,
            "httpOnly": "httponly" in attributes,
            "secure": "secure" in attributes,
        } | ({"sameSite": same_site} if same_site in ("Lax", "Strict") else {})


def from_browser(jar: CookieJar, cookies: list[dict[str, Any]]) -> None:
    """What the browser no longer has is gone, as after a logout."""
    for old in jar.of_host(OWN_HOST):
        jar.keep(f"{old.name}=; Path={old.path}; Max-Age=0", old.domain, "/")
    for new in cookies:
        header = f"{new['name']}={new['value']}; Path={new['path']}; SameSite={new['sameSite']}"
        header += "; HttpOnly" * new["httpOnly"] + "; Secure" * new["secure"]
        header += f"; Max-Age={int(new['expires'] - time.time())}" * (new["expires"] > 0)
        jar.keep(header, new["domain"].lstrip("."), "/")
