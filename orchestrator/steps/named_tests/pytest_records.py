"""What the records of the pytest driver say of each named test."""

import json
from collections.abc import Sequence

import msgspec

from nyx_orch.orchestrator.conditions.named_tests import TestReport, more_telling
from nyx_orch.orchestrator.observations import Raised, TestResult, TestStatus


class _Record(msgspec.Struct):
    unusable: str = ""
    selected: dict[str, list[str]] | None = None
    skipped_file: str = ""
    finished: bool = False
    test: str = ""
    status: str = ""
    is_last: bool = False
    message: str = ""
    raised: tuple[str, ...] = ()
    errno: str | None = None
    seconds: float = 0.0


def read_report(data: bytes, names: Sequence[str]) -> TestReport:
    records = [record for line in data.splitlines() if (record := _decoded(line))]
    unusable = next((each.unusable for each in records if each.unusable), "")
    selected = next((each.selected for each in records if each.selected is not None), None)
    if selected is None:
        return TestReport(unusable=unusable, has_started=False)
    results: dict[str, TestResult] = {}
    for name in names:
        results |= {
            test: TestResult(id=test, status=TestStatus.NOT_RUN) for test in selected.get(name, ())
        } or {name: _without_tests(name, records)}
    by_test: dict[str, list[_Record]] = {}
    for record in records:
        by_test.setdefault(record.test, []).append(record)
    results |= {test: _result(test, by_test[test]) for test in results if test in by_test}
    return TestReport(tuple(results.values()), unusable, has_finished=any(each.finished for each in records))


def _decoded(line: bytes) -> _Record | None:
    """A line that is lost leaves its test unfinished."""
    try:
        return msgspec.convert(json.loads(line), _Record)
    except (ValueError, RecursionError):
        return None


def _without_tests(name: str, records: list[_Record]) -> TestResult:
    file = f"/{name.partition('::')[0]}"
    for each in records:
        if each.skipped_file and file.endswith(f"/{each.skipped_file}"):
            return TestResult(id=name, status=TestStatus.SKIPPED, message=each.message)
    return TestResult(id=name, status=TestStatus.MISSING)


def _result(test: str, records: list[_Record]) -> TestResult:
    """A test has a record for its set-up, each subtest, its call and its teardown."""
    parts = [
        TestResult(
            id=test,
            status=TestStatus(each.status),
            message=each.message,
            raised=Raised(names=each.raised, message=each.message, errno=each.errno) if each.raised else None,
            seconds=sum(record.seconds for record in records),
        )
        for each in records
        if each.status in set(TestStatus) - {TestStatus.UNFINISHED}
    ]
    if not (parts and records[-1].is_last):
        parts.append(TestResult(id=test, status=TestStatus.UNFINISHED))
    # Only the last word says if it was skipped: a subtest may be skipped alone, and so may all the rest.
    parts = [each for each in parts[:-1] if not each.status.is_quiet] + parts[-1:]
    return min(parts, key=more_telling)
