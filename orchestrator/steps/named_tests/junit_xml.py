"""What JUnit XML says of each test. Runners agree on little, and many call every exception a `failure`."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.conditions.named_tests import more_telling
from nyx_orch.orchestrator.observations import Raised, TestResult, TestStatus
from nyx_orch.orchestrator.spec.parse.source import encoding_of
from nyx_orch.orchestrator.spec.problems import cut_after

# XML forbids these, but runners copy them from colours and payloads.
_CONTROL_CHARACTERS = bytes(set(range(32)) - set(b"\t\n\r"))
_CLASS = r"(?:[\w$]{1,99}(?:\.|\\|::)){0,20}[A-Z][\w$]*"
_ASSERTION = r"(?i)assert|expectation|comparisonfailure|multiplefailures|mockito\.exceptions\.verif|^failed$"
# The rest are matched against a failure's type, message and text, each beginning on a line of its own.
_TIMEOUT = r"\A.*Timed?[oO]ut(Failure|Exception)\n|\A.*\n+(Timeout$|Timeout of \d|.*Exceeded timeout of \d)"
_OUTSIDE_THE_TEST = (
    r"\A(hookFailed|cancelledByParent|subtestsFailed|testAborted|parentAlreadyFinished)\n"
    r"|\A.*\n(failed on (setup|teardown)|collection failure|SEGFAULT|Subprocess aborted)"
    r"|\[(build|setup) failed\]|failureType: '\w+',\s+cause: (?!\[?[A-Z])"
)
# Where runners name an exception, the surest first.
_EXCEPTIONS = (
    # An assertion that expected one exception, and got another.
    rf"[Uu]nexpected exception(?: type thrown)?\b.{{0,300}} but was: ?<({_CLASS})>",
    r'expected to be an instance of "\w+". Received "(\w+)"',
    rf"\A({_CLASS})\n",
    rf"^  failureType: '\w+',\n  cause: \[?({_CLASS})",
    rf"^\S+\.py:\d+: ({_CLASS})\s*\Z",
    # Jest and tape give a plain Error for an assertion.
    r"^(?:Error: expect\(| *operator: (?!error)\w+$)()",
    rf"^((?:{_CLASS})?(?:Error|Exception))(?: \[\w+\])?(?::|$)",
    rf"^({_CLASS})(?: \[\w+\])?: .*\n +at ",
)
_LONGEST_MESSAGE = 500
_MOST_SEARCHED = 64 * 1024


class _NoDoctype(ElementTree.TreeBuilder):
    def doctype(self, *_: object) -> None:
        raise ValueError("it has a DOCTYPE, whose entities could grow without bound")


def read_results(files: Sequence[bytes], view: str) -> list[TestResult]:
    """Of tests that share an id, the most telling result stands. Raises `ValueError`."""
    results: dict[str, TestResult] = {}
    for data in map(_narrowed, files):
        try:
            parser = ElementTree.XMLParser(target=_NoDoctype())
            parser.feed(data.translate(None, _CONTROL_CHARACTERS).replace(f"{view}/".encode(), b"").lstrip())
            if (root := parser.close()).tag not in ("testsuites", "testsuite"):
                raise ValueError("it does not begin with <testsuites> or <testsuite>")
            if _blames_no_test(root):
                raise ValueError("it tells of a failure, but in none of its tests")
            # A panic ends a whole Go package, and is not always told beside its test.
            has_panicked = b"panic: " in data and b"goroutine " in data
            for each in _results(root, (), has_panicked):
                results[each.id] = min(results.get(each.id, each), each, key=more_telling)
        except (ElementTree.ParseError, LookupError, RecursionError) as error:
            raise ValueError(str(error)) from None
    return list(results.values())


def _narrowed(data: bytes) -> bytes:
    """UTF-16 and UTF-32 as UTF-8, without the declaration that names them."""
    if (encoding := encoding_of(data)).startswith("utf-8"):
        return data
    return re.sub(r"\A\s*<\?xml[^>]*>", "", data.decode(encoding)).encode()


def _blames_no_test(root: Element) -> bool:
    if any(each.tag in ("failure", "error") for case in root.iter("testcase") for each in case):
        return False
    return any(
        each.tag in ("failure", "error")
        or each.get("failures", "").strip("0")
        or each.get("errors", "").strip("0")
        for each in root.iter()
    )


def _results(element: Element, suites: tuple[str, ...], has_panicked: bool) -> Iterator[TestResult]:
    if element.tag == "testcase":
        result = _result(element, _id(element, suites), has_panicked)
        with suppress(ValueError):
            result = replace(result, seconds=max(0.0, float(element.get("time", ""))))
        yield result
    elif element.tag in ("testsuites", "testsuite"):
        suites += (element.get("name", ""),) * (element.tag == "testsuite")
        for child in element:
            yield from _results(child, suites, has_panicked)


def _id(case: Element, suites: tuple[str, ...]) -> str:
    """`class::name`, with a row in brackets."""
    name, owner = case.get("name", ""), case.get("classname", "")
    # Node calls every class "test", and escapes quotes twice.
    parts = suites if owner in ("", "test") else (owner,)
    name = (
        re.sub(r"^(\w+)(?:\([\w, .\[\]]*\)|\{[\w, .\[\]]*\})(?=\[|$)", r"\1", name)
        if owner != "test"
        else name
    )
    name = re.sub(r"(?s)^(\w+) with data set (.*)", r"\1[\2]", name)
    return " ".join("::".join(filter(None, (*parts, name))).replace("&quot;", '"').split())


def _result(case: Element, test: str, has_panicked: bool) -> TestResult:
    told = {child.tag: child for child in reversed(case)}
    state = {case.get("status"), case.get("result")}
    if "skipped" in told or state & {"notrun", "disabled", "skipped", "suppressed"}:
        message = told["skipped"].get("message", "") if "skipped" in told else ""
        return TestResult(id=test, status=TestStatus.SKIPPED, message=_short(message))
    failure = told.get("error", told.get("failure"))
    if failure is None:
        if state & {"fail", "failed"} or told.keys() & {
            "flakyFailure",
            "flakyError",
            "rerunFailure",
            "rerunError",
        }:
            return TestResult(id=test, status=TestStatus.ERROR, message="it did not pass at its first try")
        return TestResult(id=test, status=TestStatus.PASSED)
    body = "".join(failure.itertext()).strip()
    # PHPUnit begins with the test's own name.
    first = next((line for line in body.splitlines() if not line.startswith(test.partition("[")[0])), "")
    message = _short(failure.get("message", "").replace("&quot;", '"') or first)
    text = "\n".join(
        [failure.get("type", ""), failure.get("message", "").partition("\n")[0], body[:_MOST_SEARCHED]]
    )
    result = TestResult(id=test, status=TestStatus.ERROR, message=message)
    if re.search(_TIMEOUT, text, re.MULTILINE):
        return replace(result, status=TestStatus.TIMED_OUT)
    if re.search(_OUTSIDE_THE_TEST, text) or re.search(r'"(before|after) (all|each)" hook', test):
        return result
    found = next(filter(None, (re.search(each, text, re.MULTILINE) for each in _EXCEPTIONS)), None)
    name = found[1] if found else "panic" * (has_panicked or _is_rust_panic("".join(case.itertext())))
    if name and not re.search(_ASSERTION, name):
        names = tuple(dict.fromkeys([name, re.split(r"[.\\:$]", name)[-1]]))
        return replace(result, status=TestStatus.RAISED, raised=Raised(names=names, message=message))
    return replace(result, status=TestStatus.FAILED) if failure.tag == "failure" else result


def _is_rust_panic(text: str) -> bool:
    return "panicked at " in text and not re.search(r"assertion.{0,40} failed", text)


def _short(message: str) -> str:
    return " ".join(cut_after(message, _LONGEST_MESSAGE).split())
