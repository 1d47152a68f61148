"""Read evidence for conditions and outputs: text, a regex, a JSON path or a header.

A search gives what it found. It says that nothing is there only if it could read everything,
and otherwise raises `CannotTell`.
"""

import codecs
import itertools
import json
import re
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import Struct

from nyx_orch.backends.contract import Output
from nyx_orch.backends.values import lazy_pattern, replace
from nyx_orch.orchestrator.conditions.search.packed import contents
from nyx_orch.orchestrator.observations import Observation
from nyx_orch.orchestrator.results import Reason
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.model import Extractor, to_bytes, to_text
from nyx_orch.orchestrator.spec.templates.rendering import as_text

_CHARSET = lazy_pattern(r""";\s*charset\s*=\s*["']?([\w.:-]{1,40})""", re.IGNORECASE | re.ASCII)
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# Browsers read these character sets as larger ones (https://encoding.spec.whatwg.org), and pages rely on it.
_READ_AS = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "iso8859-9": "cp1254",
    "iso8859-11": "cp874",
    "tis-620": "cp874",
    "gb2312": "gb18030",
    "gbk": "gb18030",
    "big5": "cp950",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
    # Python's codecs that are no character sets. Some are very slow.
    **dict.fromkeys(("idna", "punycode", "unicode-escape", "raw-unicode-escape"), "undefined"),
}
# Names that servers send and Python lacks. Most others differ from one of Python's by an `x-` or an `-i`.
_OTHER_NAMES = {"windows-31j": "cp932", "windows-874": "cp874", "windows-949": "cp949", "utf8mb4": "utf-8"}
# An escape, a comment or a class, in which `$` is a character; or `$` as an anchor.
_DOLLAR = lazy_pattern(r"\\.|\(\?#[^)]*+\)|\[\^?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]|(\$)", re.DOTALL)
_BEYOND_ASCII = lazy_pattern(r"[^\0-\x7f]|\\[xuUNpP]")
_BARE_CR = lazy_pattern(r"\r(?!\n)")
_MOST_JSON_READINGS = 16
# What is at a JSON path where there is not even a null.
MISSING = object()


class CannotTell(Exception):
    """The evidence could not be read or searched whole. Its text says why."""

    def __init__(self, reason: Reason, why: str) -> None:
        super().__init__(why)
        self.reason = reason


class Match(Struct, frozen=True):
    whole: str
    # The first group, or the whole again.
    group: str | None
    reaches_the_end: bool


def require_whole(*outputs: Output) -> None:
    if any(output.truncated for output in outputs):
        raise CannotTell(Reason.OUTPUT_TRUNCATED, "what was searched had been cut")
    if why := next((output.unreadable for output in outputs if output.unreadable), ""):
        raise CannotTell(Reason.EVIDENCE_UNREADABLE, why)


def find_in_streams(text: str, *outputs: Output) -> bytes | None:
    """For stderr, logs and files. Empty text is in every one that is known to exist."""
    marker = to_bytes(text)
    if any(marker in each.data for each in outputs if marker or not each.unreadable):
        return marker
    require_whole(*outputs)
    return marker if any(find_text(Observation(output=each), text) for each in outputs) else None


def find_text(seen: Observation, text: str) -> bytes | None:
    """The bytes to mark, if the output has this text."""
    marker = to_bytes(text)
    if marker in seen.output.data or any(text in each for each in _readings(seen, text.isascii())):
        return marker
    return None


def find_regex(seen: Observation, pattern: str) -> Match | None:
    """`^` and `$` match at each line, whether it ends in LF, CRLF or a bare CR."""
    for text in _readings(seen, is_ascii(pattern)):
        # As written comes second, for a pattern that spells the CR out, as `\r$` does.
        for each in dict.fromkeys([_for_crlf(pattern) if "\r\n" in text else pattern, pattern]):
            if found := _search(each, text):
                return found
        if _BARE_CR.search(text) and (found := _search(_for_crlf(pattern), _BARE_CR.sub("\n", text))):
            return found
    # Stray bytes may be letters of a character set that was not declared.
    if r"\w" in pattern and _charset(seen) == "utf-8":
        lettered, strays = re.subn("[\udc80-\udcff]", "\xe9", to_text(seen.output.data))
        if strays and _search(pattern, lettered):
            raise CannotTell(Reason.EVIDENCE_UNREADABLE, "that depends on bytes that are not utf-8")
    return None


def is_ascii(pattern: str) -> bool:
    return not _BEYOND_ASCII.search(pattern)


def header_values(seen: Observation, name: str) -> list[str]:
    return [value for key, value in seen.http_headers if key.lower() == name.lower()]


def require_all_headers(seen: Observation) -> None:
    if seen.output.truncated and header_values(seen, "transfer-encoding"):
        raise CannotTell(Reason.OUTPUT_TRUNCATED, "the answer was cut before its trailers")


def search_value(pattern: str, text: str) -> bool:
    """For one value, such as a header's: `^` and `$` are its ends."""
    return _search(pattern, text, by_line=False) is not None


def may_hold_json(answer: Observation) -> bool:
    """Tells the stock page of a redirect, which is no evidence for a JSON path, from one that may be."""
    output = answer.output
    return bool(output.truncated or output.unreadable or re.search(rb"[{[\0]", output.data))


def extract(extractor: Extractor, answers: Sequence[Observation]) -> str | None:
    """A step's output, from the last of its answers that has it."""
    wanted = extractor.expression
    if extractor.source == "header" and wanted.lower() == "set-cookie":
        return _one_per_line([value for answer in answers for value in header_values(answer, wanted)])
    for answer in reversed(answers):
        if extractor.source == "json" and answer is not answers[-1] and not may_hold_json(answer):
            continue
        if (found := _extract_from(extractor, answer)) is not None:
            return found
    return None


def _extract_from(extractor: Extractor, seen: Observation) -> str | None:
    wanted = extractor.expression
    if extractor.source == "json":
        value = next(json_values(seen, wanted, wanted.isascii()))[0]
        return None if value in (None, MISSING) else as_text(value).encode(errors="replace").decode()
    if extractor.source == "regex":
        if (match := find_regex(seen, wanted)) and match.reaches_the_end:
            require_whole(seen.output)
        return match.group if match else None
    if extractor.source == "header":
        return _one_per_line(header_values(seen, wanted))
    if file := seen.files.get(wanted):
        require_whole(file)
    return to_text(file.data) if file else None


def _one_per_line(values: list[str]) -> str | None:
    """A line break is refused in a request's header, where a comma would pass and make one wrong value."""
    return "\n".join(dict.fromkeys(values)) if values else None


def _readings(seen: Observation, for_ascii: bool) -> Iterator[str]:
    """The output as text. A caller that goes on past the last reading gets `CannotTell` if some was lost."""
    layers = list(contents(seen.output))
    losses = []
    for layer in layers:
        losses.append((yield from _decoded(layer.data, _charset(replace(seen, output=layer)), for_ascii)))
    # The outside of a packed output is no text, so there nothing was lost.
    require_whole(*layers, *(Output(unreadable=lost) for lost in losses[len(layers) > 1 :]))


def _decoded(data: bytes, charset: str, for_ascii: bool) -> Generator[str, None, str]:
    """Returns why some of it was lost, if it was."""
    try:
        codec = _codec(charset)
        text, keeps_ascii = data.decode(codec, "replace"), "a".encode(codec) == b"a"
    except (LookupError, ValueError):
        lost = f"the character set `{charset}` is not known"
    else:
        # Stray bytes cannot hide ASCII in a character set that writes ASCII as it is.
        has_lost = not (for_ascii and keeps_ascii) and text != data.decode(codec, "ignore")
        lost = f"the output has bytes that are not {charset}" if has_lost else ""
        if codec != "utf-8":
            yield text.removeprefix("\ufeff")
    # Also where another character set is declared, since that is often wrong.
    yield to_text(data).removeprefix("\ufeff")
    return lost


def _charset(seen: Observation) -> str:
    """What a byte order mark or the response declares, else UTF-8."""
    marked = (name for mark, name in _BYTE_ORDER_MARKS.items() if seen.output.data.startswith(mark))
    declared = _CHARSET.findall(" ".join(header_values(seen, "content-type")).lower())
    charset: str = next(marked, None) or next(reversed(declared), "utf-8")
    return "utf-8" if charset == "binary" else charset


def _codec(charset: str) -> str:
    label = charset.removeprefix("x-").removesuffix("-i")
    name = codecs.lookup(_OTHER_NAMES.get(label, label)).name
    return _READ_AS.get(name, name)


def json_values(seen: Observation, path: str, for_ascii: bool) -> Iterator[list[Any]]:
    """What is at the path, in each reading of the output that is JSON. Empty output has nothing there.

    Parsers differ on a key that stands twice, so a reading has a value for each choice, the usual one first.
    """
    require_whole(seen.output)
    if not seen.output.data.strip():
        yield [MISSING]
        return
    failures, is_json = [], False
    for text in _readings(seen, for_ascii):
        try:
            documents = itertools.islice(_documents(text), _MOST_JSON_READINGS + 2)
            yield (values := [_at_path(each, path) for each in documents])
            if len(values) > _MOST_JSON_READINGS + 1:
                raise CannotTell(Reason.EVIDENCE_UNREADABLE, "the JSON repeats too many of its keys")
            is_json = True
        except json.JSONDecodeError as error:
            failures.append(f"the output is not JSON (line {error.lineno}, column {error.colno})")
        except ValueError:
            failures.append("the JSON has a number too long to read")
        except RecursionError:
            raise CannotTell(Reason.LIMIT_REACHED, "the JSON is nested too deeply to read") from None
    if not is_json:
        raise CannotTell(Reason.EVIDENCE_UNREADABLE, failures[0])


def _documents(text: str) -> Iterator[Any]:
    # For each name, the most values that it has in one mapping.
    counts: dict[str, int] = {}

    def mapping(choice: dict[str, int], pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(usual := dict(pairs)) == len(pairs):
            return usual
        values: dict[str, list[Any]] = {}
        for key, value in pairs:
            values.setdefault(key, []).append(value)
        counts.update({key: len(each) for key, each in values.items() if len(each) > counts.get(key, 1)})
        return {key: each[choice.get(key, -1) % len(each)] for key, each in values.items()}

    yield json.loads(text, strict=False, object_pairs_hook=partial(mapping, {}))
    for choice in itertools.product(*map(range, counts.values())) if counts else ():
        hook = partial(mapping, dict(zip(counts, choice, strict=True)))
        yield json.loads(text, strict=False, object_pairs_hook=hook)


def _at_path(document: Any, path: str) -> Any:
    import jmespath

    try:
        value = jmespath.search(path, document)
        # JMESPath gives null for what is missing too: ask again, with every real null replaced.
        is_missing = value is None and jmespath.search(path, _without_nulls(document)) is None
    except (ValueError, TypeError) as error:
        # A function of something that is missing. Inside a filter, the error would hide the other items.
        if getattr(error, "actual_type", None) == "null" and not re.search(r"\[\?|\[\]|\*|:", path):
            return MISSING
        raise CannotTell(Reason.EVIDENCE_UNREADABLE, f"`{path}` does not fit the JSON's types") from None
    return MISSING if is_missing else value


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return False if value is None else value


def _for_crlf(pattern: str) -> str:
    """The pattern with each `$` matching before a CRLF, and not inside one."""
    return _DOLLAR.sub(lambda found: r"(?:(?=\r\n)|(?!(?<=\r)\n)$)" if found[1] else found[0], pattern)


def _search(pattern: str, text: str, by_line: bool = True) -> Match | None:
    import regex

    try:
        found = regex.search(pattern, text, regex.MULTILINE * by_line, timeout=limits.REGEX_SECONDS)
    except (TimeoutError, MemoryError):
        why = f"the regex passed its limit of {limits.REGEX_SECONDS:g}s"
        raise CannotTell(Reason.LIMIT_REACHED, why) from None
    return Match(found[0], found[1 if found.re.groups else 0], found.end() == len(text)) if found else None
