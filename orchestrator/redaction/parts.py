"""Which values are secrets, and which parts of a secret a program may print alone."""

from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from nyx_orch.backends.values import lazy_pattern

_WORD_BREAK = lazy_pattern(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]")
# The last word decides: `token_count` is no token.
_CREDENTIAL = lazy_pattern(
    r"(?:token|secret|password|passwd|passphrase|cookie|(?<!allow_)credential|authorization|jwt"
    r"|(?:api|access|private|secret)key|sess(?:ion)?_?id"
    r"|(?<![a-z])(?:auth|bearer|csrf|xsrf|otp|pass|pat|pin|pwd?|salt|session|sid|sig"
    r"|(?<!cache_)(?<!idempotency_)(?<!public_)(?<!websocket_)key))"
    r"s?(?:_?(?:\d+|b64|base|base64|hash|hex|value))?$"
)
_USER_INFO = lazy_pattern(r"://([^/?#\s]+)@")
# As in an env file, a query, a connection string, JSON or YAML.
_PAIR = lazy_pattern(r"""(?<![\w.-])([\w.-]+)["']?[ \t]*[=:][ \t]*(?=("[^"\n]*|'[^'\n]*|[^\s&;,]{1,512}))""")
_AFTER_SCHEME = lazy_pattern(r"(?i)\b(?:basic|bearer|token) +(\S+)")
_LONG_WORD = lazy_pattern(r"[\w+~-]{16,}")


def is_credential(name: str) -> bool:
    """Whether a header, an output or a variable of this name is likely to hold a secret."""
    return _CREDENTIAL.search(_WORD_BREAK.sub("_", name[-100:]).lower()) is not None


def secrets_among(variables: Mapping[str, str]) -> list[str]:
    """The values whose names look like a credential's, and the credentials within the others."""
    return [
        secret
        for name, value in variables.items()
        for secret in ([value] if is_credential(name) else _credentials_within(value))
    ]


def parts_of(secret: str) -> Iterator[str]:
    """The secret, and the pieces of it that programs print alone."""
    if secret.strip():
        yield from (secret, secret.strip())
        yield from map(str.strip, secret.splitlines())
        yield from _credentials_within(secret)
        yield from _LONG_WORD.findall(secret)


def _credentials_within(text: str) -> Iterator[str]:
    found = _AFTER_SCHEME.findall(text)
    for user_info in _USER_INFO.findall(text):
        user, _, password = user_info.partition(":")
        # GitHub takes a token as the user, with a fixed word as the password.
        found += [user_info, password if password not in ("", "x-oauth-basic") else user]
    found += [value.lstrip("\"'") for name, value in _PAIR.findall(text) if is_credential(name)]
    for each in found:
        yield from (each, unquote(each))
