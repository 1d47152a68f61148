"""`cookie`: what a response sets, read as RFC 6265 says."""

import re
import time
from contextlib import suppress
from datetime import UTC
from typing import NamedTuple, Self

from nyx_orch.orchestrator.conditions.base import ConditionSite, StepCondition, Trait, either
from nyx_orch.orchestrator.conditions.search import matching
from nyx_orch.orchestrator.credentials import masked
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import Evidence
from nyx_orch.orchestrator.spec.condition import CANNOT_TELL, NO, Answer
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.problems import shortened, suggest

_FLAGS = ("HttpOnly", "Secure", "Partitioned")
_ATTRIBUTES = (*_FLAGS, "SameSite", "Path", "Domain", "Max-Age", "Expires", "Priority")
_SAME_SITE = ("strict", "lax", "none")
_MOST_SHOWN = 10


class SetCookie(NamedTuple):
    name: str
    value: str
    # By their names in lower case.
    attributes: dict[str, str]

    @classmethod
    def parse(cls, header: str) -> Self:
        (name, value), *given = map(_pair, header.split(";"))
        # Of a repeated attribute the last valid one counts.
        return cls(name, value, {key.lower(): each for key, each in given if _is_valid(key.lower(), each)})

    @property
    def expiry(self) -> float:
        from email.utils import parsedate_to_datetime

        if max_age := self.attributes.get("max-age"):
            return time.time() + float(max_age) if float(max_age) > 0 else 0
        with suppress(ValueError, OverflowError):
            return parsedate_to_datetime(self.attributes.get("expires", "")).replace(tzinfo=UTC).timestamp()
        return float("inf")

    def has(self, attribute: str) -> bool:
        name, wanted = _pair(attribute)
        if (value := self.attributes.get(name := name.lower())) is None:
            return False
        if name == "samesite" and value.lower() not in _SAME_SITE:
            return False
        if name != "path":
            value, wanted = value.lower().removeprefix("."), wanted.lower().removeprefix(".")
        return wanted in ("", value)


class Cookie(StepCondition, frozen=True):
    name: str
    # It has all of these, and lacks at least one of those: so half a fix does not pass.
    has: tuple[str, ...] = ()
    lacks: tuple[str, ...] = ()
    requires = Trait.HTTP

    @classmethod
    def read(cls, field: Field, site: ConditionSite) -> Self:
        if re.search(r"[=;]|^\s|\s$", name := field["name"].marker()):
            raise field["name"].error("no cookie can have this name", "give the name alone")
        has, lacks = (field[key].each(_read_attribute) if key in field else () for key in ("has", "lacks"))
        if lacks and {each.lower() for each in lacks} <= {each.lower() for each in has}:
            raise field["lacks"].error("this could never hold, since `has` names it too", "keep one")
        return cls(name, has, lacks)

    def describe(self) -> str:
        has = f" with {' and '.join(self.has)}" if self.has else ""
        lacks = f" without {either(self.lacks)}" if self.lacks else ""
        return f'the response sets the cookie "{self.name}"{has}{lacks}'

    def of_step(self, seen: Observation) -> Answer:
        # Until the head is whole, a line may yet be continued.
        if seen.http_status is None:
            return CANNOT_TELL
        given = {header: SetCookie.parse(header) for header in matching.header_values(seen, "set-cookie")}
        for header in (header for header, cookie in given.items() if self._fits(cookie)):
            says = f"{self.describe()}: {masked('set-cookie', header)}"
            # Under `not`, a cookie that has the flag must not hide its twin that lacks it.
            twins = (each for each in given.values() if each.name == self.name and each.expiry > time.time())
            disputed = "" if all(map(self._fits, twins)) else "it is set twice, with different attributes"
            return Answer(True, (Evidence(says=says),), disputed=disputed)
        matching.require_all_headers(seen)
        return NO

    def _fits(self, cookie: SetCookie) -> bool:
        if cookie.name != self.name or not all(map(cookie.has, self.has)):
            return False
        # A header that deletes a cookie sets none, unless that is what is asked about.
        asks_expiry = any(each.lower().startswith(("max-age", "expires")) for each in self.has)
        is_set = asks_expiry or cookie.expiry > time.time()
        return is_set and not (self.lacks and all(map(cookie.has, self.lacks)))

    def looked_at(self, seen: Observation) -> tuple[Evidence, ...]:
        shown = [masked("set-cookie", each) for each in matching.header_values(seen, "set-cookie")]
        says = [f"it sets {each}" for each in shown[:_MOST_SHOWN]] or ["it sets no cookie"]
        return tuple(Evidence(says=each) for each in says)


def _read_attribute(field: Field) -> str:
    name, value = _pair(text := field.marker())
    known = next((each for each in _ATTRIBUTES if each.lower() == name.lower()), None)
    if ";" in text:
        raise field.error("this is more than one attribute", "write a list, such as [HttpOnly, Secure]")
    if not known:
        raise field.error(f"cookies have no attribute `{shortened(name)}`", suggest(name, _ATTRIBUTES))
    if value and known in _FLAGS:
        raise field.error(f"`{known}` takes no value", f"write {known} alone")
    if value and known == "SameSite" and value.lower() not in _SAME_SITE:
        raise field.error(f"`SameSite` cannot be `{shortened(value)}`", "write Strict, Lax or None")
    return text


def _pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    return name.strip(" \t"), value.strip(" \t")


def _is_valid(attribute: str, value: str) -> bool:
    if attribute == "max-age":
        return re.fullmatch("-?[0-9]+", value) is not None
    return bool(value) or attribute not in ("domain", "expires")
