"""The dialects of JUnit XML. Only a failed assertion may count as `failed`."""

import pytest

from nyx_orch.orchestrator.steps.named_tests.junit_xml import read_results

NODE = "[Error [ERR_TEST_FAILURE]: no] {\n  failureType: 'testCodeFailure',\n  cause: %s\n}"


def failure(text="", tag="failure", **attributes):
    return f"<{tag} {' '.join(f'{key}={value!r}' for key, value in attributes.items())}>{text}</{tag}>"


def results(cases, start=""):
    return read_results([f'{start}<testsuite name="suite">{cases}</testsuite>'.encode()], "/view")


@pytest.mark.parametrize(
    ("inside", "wanted"),
    [
        ("<system-out>\x1b[31mTypeError: \0</system-out>", "passed"),
        ("<skipped/>" + failure(), "skipped"),
        ("<flakyFailure/>", "error"),
        (failure(message="Failed"), "failed"),
        (failure(type="java.lang.AssertionError", message="TypeError: x"), "failed"),
        (failure(type="org.junit.ComparisonFailure"), "failed"),
        (failure(type="java.lang.AssertionError", tag="error"), "error"),
        (failure(type="java.lang.NoSuchMethodError"), "raised NoSuchMethodError"),
        (failure(type="app.Refused", tag="error"), "raised Refused"),
        (failure(type="org.junit.runners.model.TestTimedOutException", tag="error"), "timed_out"),
        (
            failure(
                type="java.lang.AssertionError",
                message="unexpected exception type thrown; expected:&lt;a.B> but was:&lt;a.Other>",
            ),
            "raised Other",
        ),
        (failure(type="PHPUnit.Framework.ExpectationFailedException"), "failed"),
        (failure(type="RSpec::Expectations::ExpectationNotMetError"), "failed"),
        (failure(NODE % "AssertionError [ERR_ASSERTION]: no", type="testCodeFailure"), "failed"),
        (failure(NODE % "Refused [Error]: no\nAssertionError: x", type="testCodeFailure"), "raised Refused"),
        (failure(NODE % "'test failed'", type="testCodeFailure"), "error"),
        (failure(NODE % "{ status: 4 }", type="testCodeFailure"), "error"),
        (failure(NODE % "AssertionError: no", type="hookFailed"), "error"),
        (failure("1 == 2\nAssertionError [ERR_ASSERTION]: 1 == 2\n    at a.js:1"), "failed"),
        (failure("no\nTypeError: no\n    at a.js:1"), "raised TypeError"),
        (failure("no\nRefused: no\n    at a.js:1"), "raised Refused"),
        (failure("Timeout of 5ms exceeded.\nError: Timeout of 5ms exceeded."), "timed_out"),
        (failure("Error: expect(received).toBe(expected)\n    at a.js:1"), "failed"),
        (failure("E  assert 0\n\nt.py:2: AssertionError", message="assert 0"), "failed"),
        (failure("E  app.Refused\n\nt.py:2: Refused", message="app.Refused"), "raised Refused"),
        (failure("panic: no\n\ngoroutine 6 [running]:", message="Failed"), "raised panic"),
        (failure("FAIL app [build failed]", message="Failed"), "error"),
        (failure("thread 'a' panicked at a.rs:1:\nassertion `left == right` failed"), "failed"),
        (failure("thread 'a' panicked at a.rs:1:\nindex out of bounds"), "raised panic"),
    ],
)
def test_what_became_of_a_test(inside, wanted):
    (result,) = results(f'<testcase name="a">{inside}</testcase>')
    assert " ".join([result.status, *(result.raised.names[-1:] if result.raised else ())]) == wanted


@pytest.mark.parametrize(
    ("attributes", "wanted"),
    [
        ('classname="a.B" name="deep(String)[2]"', "a.B::deep[2]"),
        ('classname="B" name="testDeep with data set #0"', "B::testDeep[#0]"),
        ('classname="test" name="takes &amp;quot;a&amp;quot;"', 'suite::takes "a"'),
        ('name="/view/a.js"', "suite::a.js"),
    ],
)
def test_ids(attributes, wanted):
    assert [each.id for each in results(f"<testcase {attributes}/>", start="\ufeff")] == [wanted]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_wide_encodings_are_read(encoding):
    cases = f'<testsuite><testcase name="/view/é">{failure()}</testcase></testsuite>'
    (result,) = read_results([f'<?xml version="1.0" encoding="UTF-16"?>{cases}'.encode(encoding)], "/view")
    assert (result.id, result.status) == ("é", "failed")


def test_a_pass_does_not_hide_another_test_of_the_same_name():
    (result,) = results('<testcase name="a"><skipped/></testcase><testcase name="a"/>')
    assert result.status == "skipped"


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b'<testsuite><testcase name="a"/>',
        b'<html><testcase name="a"/></html>',
        b'<!DOCTYPE a [<!ENTITY b "c">]><testsuite/>',
        b'<?xml version="1.0" encoding="none"?><testsuite/>',
        b"<testsuite>" * 5000 + b"</testsuite>" * 5000,
    ],
    ids=len,
)
def test_what_is_not_junit_xml_is_refused(data):
    with pytest.raises(ValueError, match=r"\w"):
        read_results([data], "/view")


@pytest.mark.parametrize("start", ['<testsuite failures="1">', '<testsuite><error message="no database"/>'])
def test_a_failure_of_no_test_is_not_passed_over(start):
    with pytest.raises(ValueError, match="in none of its tests"):
        read_results([f'{start}<testcase name="a"/></testsuite>'.encode()], "/view")
