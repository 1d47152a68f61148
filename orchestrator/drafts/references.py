"""Turn recorded text into a template, in which credentials are references and all else stays text."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from urllib.parse import quote, quote_plus, unquote

from msgspec import Struct

from nyx_orch.orchestrator.drafts.outputs import output_for
from nyx_orch.orchestrator.drafts.recorded import RecordedAnswer
from nyx_orch.orchestrator.redaction import is_credential
from nyx_orch.orchestrator.spec.model import to_bytes
from nyx_orch.orchestrator.spec.parse.yaml_parser import MARK

# Reports go by a name's last word. A draft is committed, so it suspects more.
_SECRET_NAME = re.compile(
    r"(?i)passw|passcode|passphrase|pwd|secret|signature|nonce|csrf|xsrf|token.?id|totp|mfa"
    r"|authentication$"
)
_SECRET_IF_RANDOM = re.compile(
    r"(?i)code|key|token|auth|sess|ticket|assertion|saml|reset|invit|verif|confirm|activat"
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=.:~-]{16,}", re.ASCII)
_STEPS_BACK = 100
# For text of no known form: what names a value, and the value that follows, in the last group.
_WITHIN = [
    (re.compile(name), re.compile(value))
    for name, value in (
        (
            r"""(?<![\w.-])([\w.-]++)\]?\\?["']?\s?[=:]\s*""",
            r"""\\"(.+?)\\"|"((?:\\.|[^\\"])++)"|'([^']++)'|(?!true|false|null)([^\s&;,"'<>(){}[\]$\\]++)""",
        ),
        (r"<(?:\w+:)?([\w.-]++)[^<>]*+>", r"<!\[CDATA\[(.+?)\]\]>|([^<]++)</"),
        (r'name="([^"]++)"\r?\n\r?\n', r"([^\r\n]+)"),
        (r"()://[^/?#\s:@]*+:", r"([^/?#\s]+)@"),
        (r"()(?<![\w-])(?=eyJ)", r"([\w-]{11,}+\.[\w-]++\.[\w-]*+)"),
        (r"\b(Bearer) ", r"([\w.~+/=-]{8,})"),
    )
]


class Reference(Struct, frozen=True):
    expression: str


# A name and a value, by each way in which the value may be written.
Secrets = dict[str, tuple[str, str]]
Pieces = list[str | Reference]
_Span = tuple[int, int, Callable[[], str]]


class EarlierStep(Struct):
    """A step so far, and what later ones take from it."""

    id: str
    answer: RecordedAnswer
    outputs: dict[str, dict[str, object]] = {}


def is_random(value: str) -> bool:
    return _RANDOM.fullmatch(value) is not None


def is_secret(name: str, value: str) -> bool:
    if not value.strip():
        return False
    is_suspect = _SECRET_IF_RANDOM.search(name) and is_random(value)
    return bool(is_credential(name.rstrip("]")) or _SECRET_NAME.search(name) or is_suspect)


def _secrets_within(text: str) -> Iterator[tuple[str, str, int]]:
    """Each with its name, and where it starts."""
    for names, values in _WITHIN:
        for named in names.finditer(text):
            name = named[1] or "secret"
            is_suspect = _SECRET_IF_RANDOM.search(name) or is_secret(name, "x")
            if is_suspect and (found := values.match(text, named.end())):
                last = found.lastindex or 0
                if is_secret(name, found[last]):
                    yield name, found[last], found.start(last)


def unused(name: str, taken: Iterable[str]) -> str:
    taken, number = set(taken), 1
    while (numbered := name if number == 1 else f"{name}_{number}") in taken:
        number += 1
    return numbered


def template(pieces: Pieces, *, encoded: bool = False) -> str:
    """With `encoded`, as it goes into a URL."""
    if encoded:
        pieces = [
            quote(each, errors="surrogateescape")
            if isinstance(each, str)
            else Reference(f"{each.expression} | urlencode")
            for each in pieces
        ]
    active = r"\{[{%]" if len(pieces) == 1 else r"\{([{%#]|\Z)"
    return "".join(
        _as_text(each, active) if isinstance(each, str) else f"{{{{ {each.expression} }}}}" for each in pieces
    )


def _as_text(text: str, active: str) -> str:
    if not re.search(active, text) and not text.startswith(MARK):
        return text
    return "{% raw %}" + text.replace("endraw", "end{% endraw %}{% raw %}raw") + "{% endraw %}"


class Substitutes:
    def __init__(
        self, services: dict[str, str], secrets: Secrets, payload: str | None, *, in_part: bool
    ) -> None:
        """`services` has the name for each host. `secrets` grows.

        With `in_part`, the payload is looked for within values too.
        """
        self.sources: list[EarlierStep] = []
        self.jar: dict[str, str] = {}
        # The variables that the operator has to pass.
        self.variables: list[str] = []
        # Of the step that is being written.
        self.service = ""
        self.uses_payload = False
        self.services, self.payload = services, payload
        self._secrets, self._in_part = secrets, in_part
        self._known: dict[str, str] = {}

    def learn(self, name: str, value: str) -> None:
        """Look for this secret under other names too, unless it could well be an ordinary word."""
        is_word = value.isalpha() and (value.islower() or value.istitle())
        if len(value) >= (12 if is_word else 6):
            for form in (value, quote(to_bytes(value), safe=""), quote_plus(to_bytes(value))):
                self._secrets.setdefault(form, (name, value))

    def secret(self, name: str, value: str) -> str:
        """The Jinja that stands for it: an earlier step's output, or else a variable."""
        self.learn(name, value)
        if not self._given(name, value):
            variable = re.sub("[^A-Z0-9]+", "_", f"{self.service}_{name[:40] or 'token'}".upper()).strip("_")
            self.variables.append(unused(variable, self.variables))
            self._known[value] = f"env.{self.variables[-1]}"
        return self._known[value]

    def pieces(self, name: str, text: str, *, is_credential: bool = False) -> Pieces:
        """For the value of a header, a field or any other part of a request."""
        is_credential = (is_credential and bool(text)) or is_secret(name, text)
        if self.payload and text == self.payload:
            return [Reference(self._use_payload())]
        if is_credential and not self.has_payload(text):
            return [Reference(self.secret(name, text))]
        if is_random(text) and not self.has_payload(text) and self._given(name, text):
            return [Reference(self._known[text])]
        pieces: Pieces = []
        at = 0
        for start, end, expression in sorted(self._spans(text), key=lambda span: (span[0], -span[1])):
            if start >= at:
                pieces += text[at:start], Reference(expression())
                at = end
        pieces.append(text[at:])
        if is_credential:
            # All that stands beside the payload.
            return [Reference(self.secret(name, p)) if p and isinstance(p, str) else p for p in pieces]
        return pieces

    def text(self, name: str, text: str) -> str:
        return template(self.pieces(name, text))

    def has_payload(self, text: str) -> bool:
        return bool(self.payload and (self.payload in text if self._in_part else self.payload == text))

    def _use_payload(self) -> str:
        self.uses_payload = True
        return "payload"

    def _spans(self, text: str) -> Iterator[_Span]:
        def each(wanted: str, expression: Callable[[], str], end: str = "") -> Iterator[_Span]:
            if wanted in text:
                yield from ((*m.span(), expression) for m in re.finditer(re.escape(wanted) + end, text))

        def secret(name: str, value: str, more: str = "") -> Callable[[], str]:
            return lambda: self.secret(name, value) + more

        if self.payload and self.has_payload(text):
            yield from each(self.payload, self._use_payload)
        for form in [form for form in self._secrets if form in text]:
            name, value = self._secrets[form]
            yield from each(form, secret(name, value, " | urlencode" * (form != value)))
        for name, value, start in _secrets_within(text):
            if not self.has_payload(value):
                self.learn(name, unquote(value))
                yield start, start + len(value), secret(name, value)
        for host, service in self.services.items():
            for scheme in ("http", "https"):
                yield from each(
                    f"{scheme}://{host}", partial(str, f"services.{service}.url"), r"(?![\w.:@-])"
                )

    def _given(self, name: str, value: str) -> bool:
        """Whether it has a reference already, or gets one from an answer. A short match may be chance."""
        if value in self._known:
            return True
        for source in reversed(self.sources[-_STEPS_BACK:]) if len(value) >= 8 else ():
            if found := output_for(value, source.answer):
                word = re.sub("[^a-z0-9]+", "_", name[:40].lower()).strip("_")
                key = unused(word if word[:1].isalpha() else "value", source.outputs)
                source.outputs[key] = {**found[0], "secret": True}
                self._known[value] = f"steps.{source.id}.outputs.{key}{found[1]}"
                return True
        return False
