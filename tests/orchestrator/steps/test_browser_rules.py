"""Which cookies are sent, and where a redirect leads."""

import pytest

from nyx_orch.orchestrator.steps.http.cookies import CookieJar
from nyx_orch.orchestrator.steps.http.message import Message
from nyx_orch.orchestrator.steps.http.redirects import redirected

ADDRESS = "127.0.0.1:81"
PAST = "Expires=Thu, 01-Jan-1970 00:00:01 GMT"


@pytest.mark.parametrize(
    ("set_cookies", "host", "target", "wanted"),
    [
        (["a=1"], "www.shop.test", "/app/x?y", ["a=1"]),
        (["a=1"], "www.shop.test", "/application", []),
        (["a=1"], "sub.www.shop.test", "/app", []),
        (["a=1"], "127.0.0.1", "/app", ["a=1"]),
        (["a=1; domain=.SHOP.test; Path=/"], "api.shop.test", "/", ["a=1"]),
        (["a=1; Domain=shop.test"], "myshop.test", "/app", []),
        (["a=1; Domain=other.test"], "other.test", "/app", []),
        (["a=1; Path=/", "b=2", "a=3; Path=/"], "www.shop.test", "/app", ["b=2", "a=3"]),
        (['a = "x, y=\\z" ; Version=1; Secure', "bare"], "www.shop.test", "/app", ['a="x, y=\\z"']),
        (["a=1", "b=1", "a=; Max-Age=0", f"b=; {PAST}"], "www.shop.test", "/app", []),
        ([f"a=1; Max-Age=999; {PAST}", "b=1; Expires=soon"], "www.shop.test", "/app", ["a=1", "b=1"]),
    ],
)
def test_cookies(set_cookies, host, target, wanted):
    jar = CookieJar()
    for each in set_cookies:
        jar.keep(each, "www.shop.test", "/app/login?next=/a/b")
    assert jar.cookies_for(host, target) == wanted


@pytest.mark.parametrize(
    ("location", "wanted"),
    [
        ("d", "/a//b/d"),
        ("?x=é", "/a//b/c?x=%C3%A9"),
        ("#top", "/a//b/c?q"),
        ("%2E%2e/./d/..", "/a//"),
        ("\\x\\y?\\", "/x/y?\\"),
        (f"HTTP://user@{ADDRESS}/x/../../y%2f", "/y%2f"),
        ("//SHOP.test:80", "/"),
        ("http://localhost:81/x", "/x"),
        ("http://127.0.0.1:82/", None),
        ("/\\other.test", None),
        ("/\t//other.test", None),
        ("https:other.test", None),
        (f"//{ADDRESS}@other.test", None),
        ("javascript:alert(1)", None),
    ],
)
def test_locations(location, wanted):
    message = Message(method="GET", target="/a//b/c?q", headers=(("Host", "shop.test"),))
    onward = redirected(message, 302, [location], ADDRESS)
    assert (onward and onward.target) == wanted


def test_credentials_stay_with_their_host():
    message = Message(method="GET", target="/", headers=(("Host", "shop.test"), ("Authorization", "x")))
    assert redirected(message, 302, ["//shop.test/"], ADDRESS).headers == message.headers
    assert redirected(message, 302, [f"//{ADDRESS}/"], ADDRESS).headers == (("Host", ADDRESS),)
