"""Keep credentials that look like production's out of a throwaway environment."""

import re
from collections.abc import Iterable, Iterator, Sequence

from nyx_orch.env_builder.contract import ComposeProblem

MASK = "[redacted]"

_SHAPES = {
    "a Stripe live key": r"[spr]k_live_\w{8,}",
    "a GitHub token": r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}",
    "a GitLab token": r"glpat-[\w-]{20,}",
    "a Slack token": r"(?:xox[abcdeoprs]|xapp-\d)-[A-Za-z0-9-]{10,}",
    "a Slack webhook": r"hooks\.slack\.com/(?:services|workflows|triggers)/T[\w/]{16,}",
    "an AWS access key id": r"(?<![A-Z0-9])(?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Z0-9])",
    "an AWS ARN": r"arn:aws[a-z-]{0,12}:[a-z0-9-]{1,64}:[a-z0-9-]{0,32}:(?:\d{12})?:[^\s\"',]+",
    "a private key": (
        r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?s:.*?)(?:-----END [A-Z ]{1,40}-----|\Z)"
    ),
}
_PATTERNS = {kind: re.compile(shape, re.ASCII) for kind, shape in _SHAPES.items()}


def scan(
    repo: str | None, values: Iterable[tuple[str, str]], allowed: Sequence[str]
) -> Iterator[ComposeProblem]:
    """One objection for each (place, text) and kind of credential. None of them quotes the value."""
    for place, text in values:
        for kind, pattern in _PATTERNS.items():
            if any(not _is_allowed(found, allowed) for found in pattern.finditer(text)):
                yield ComposeProblem(
                    repo,
                    f"{masked(place)} holds what looks like {kind}",
                    "use a test credential; if this is one, add a pattern that covers all of it "
                    "to `environment.allow_credentials`",
                )


def masked(text: str) -> str:
    """The text without anything that looks like a credential."""
    for pattern in _PATTERNS.values():
        text = pattern.sub(MASK, text)
    return text


def faulty_patterns(allowed: Sequence[str]) -> Iterator[ComposeProblem]:
    for pattern in allowed:
        import regex

        try:
            regex.compile(pattern)
        except regex.error as error:
            yield ComposeProblem(
                None,
                f"an entry of `environment.allow_credentials` is not a regular expression: {error}",
                "put a backslash before each of . * + ? ( ) [ ] that stands for itself",
            )


def _is_allowed(found: re.Match[str], allowed: Sequence[str]) -> bool:
    """An entry must cover the whole match: `sk_live_` alone would let every live key through."""
    for pattern in allowed:
        import regex

        try:
            if regex.fullmatch(pattern, found[0], timeout=1) or any(
                cover.start() <= found.start() and found.end() <= cover.end()
                for cover in regex.finditer(pattern, found.string, timeout=1)
            ):
                return True
        except (regex.error, TimeoutError):
            continue
    return False
