import importlib
import json
import os
import re
from dataclasses import fields, is_dataclass
from enum import Enum
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from msgspec import Struct, structs

from nyx_orch.backends.contract import Output
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.report import text
from nyx_orch.orchestrator.report.formats import sarif_report
from nyx_orch.orchestrator.report.outputs import FORMATS
from nyx_orch.orchestrator.report.printable import visible
from nyx_orch.orchestrator.report.records import record
from nyx_orch.orchestrator.results import Finding, Location, Verdict
from support import results
from support.command import ROOT

# A copy of OASIS's schema, for checking by hand: its terms keep it out of this repository.
SARIF_SCHEMA = os.environ.get("SARIF_SCHEMA")
# Fields that hold one of our own words, or a name that links to the repository.
NOT_FREE_TEXT = {"kind", "severity", "provenance", "commit", "spec_sha256", "accepted_until", "source"}
NAMES = {"path", "step_ids", "id", "broke_at", "service", "repo", "backend"}


def strict_schema():
    """Readers must pass over unknown keys, but we must write none that the schema does not describe."""
    schema = json.loads((ROOT / "schemas/report.schema.json").read_text())
    for part in (schema, *schema["$defs"].values()):
        part["additionalProperties"] = False
    return jsonschema_rs.validator_for(schema)


REPORT = strict_schema()
SARIF = jsonschema_rs.validator_for(json.loads(Path(SARIF_SCHEMA).read_text())) if SARIF_SCHEMA else None


def rendered(name, report):
    return b"".join(
        importlib.import_module(f"nyx_orch.orchestrator.report.formats.{name}_report").render(report)
    ).decode()


def sarif_run(report):
    log = json.loads(rendered("sarif", report))
    if SARIF:
        SARIF.validate(log)
    return log["runs"][0]


def filled(value, words, skip):
    """`value` with `words` added to all its texts and bytes."""
    if is_dataclass(value):
        names = [field.name for field in fields(value) if field.name not in skip]
        return replace(value, **{name: filled(getattr(value, name), words, skip) for name in names})
    if isinstance(value, Struct):
        names = [name for name in value.__struct_fields__ if name not in skip]
        return structs.replace(value, **{name: filled(getattr(value, name), words, skip) for name in names})
    if isinstance(value, tuple):
        return tuple(filled(each, words, skip) for each in value)
    if isinstance(value, dict):
        return {key + words: filled(each, words, skip) for key, each in value.items()}
    if isinstance(value, bytes):
        return value + words.encode(errors="surrogatepass")
    return value + words if isinstance(value, str) and not isinstance(value, Enum) else value


def tags_of(page):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, *(name for name, _ in attributes)))
    parser.feed(page)
    return set(found)


PIECES = [
    "</pre>",
    "<script>",
    "<!--",
    "]]>",
    '"',
    "'",
    "`",
    "```",
    "|",
    "\\",
    "\n",
    "\r",
    "\n::error::",
    "##[a]",
]
PIECES += [
    "\x00",
    "\x1b[2J",
    "\x85",
    "\u202e",
    "\ud800",
    "\udcff",
    "\uffff",
    "&",
    "[a](b)",
    "</details>",
    "\n# ",
]
HOSTILE = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=8).map("".join)
OUR_TAGS = tags_of(rendered("html", results.report_of(filled(tuple(results.one_of_each()), " ", {"kind"}))))
OUR_TAGS |= tags_of(rendered("html", results.report_of(results.one_of_each())))


@settings(max_examples=40)
@given(HOSTILE)
def test_any_text_leaves_every_report_valid(words):
    # A patch is decoded from bytes, which cannot give every surrogate.
    every = filled(tuple(results.one_of_each()), words, NOT_FREE_TEXT | {"undone"})
    report = results.report_of(every)
    pages = {name: rendered(name, report) for name in FORMATS}
    for page in pages.values():
        assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]|^\s*::|##[a-z]*\[", page, re.MULTILINE)
    REPORT.validate(json.loads(pages["json"]))
    assert len(sarif_run(report)["results"]) == 3
    assert len(ElementTree.fromstring(pages["junit"]).findall(".//testcase")) == 6
    assert tags_of(pages["html"]) <= OUR_TAGS
    markdown = MarkdownIt().enable("table").render(pages["markdown"])
    assert markdown.count("<tr>") == 8
    assert {tag for tag, *_ in tags_of(markdown)} <= {
        *(
            "h2",
            "p",
            "strong",
            "code",
            "pre",
            "details",
            "summary",
            "table",
            "thead",
            "tbody",
            "tr",
            "th",
            "td",
        )
    }
    for each in report.stored:
        account = text.plain(text.explanation(each.load(), text.Detail.FULL))
        assert account == visible(account)


def test_a_secret_in_every_text_reaches_no_report():
    every = filled(tuple(results.one_of_each()), " s3cr3tvalue", NOT_FREE_TEXT | NAMES)
    report = results.report_of(every, secrets=["s3cr3tvalue"])
    for name in FORMATS:
        assert "s3cr3t" not in rendered(name, report), name


@pytest.mark.parametrize("name", FORMATS)
def test_an_unfinished_spec_shows_in_every_format(name):
    page = rendered(name, results.report_of([results.passing()], unfinished=["late"], stopped="interrupted"))
    assert "late" in page
    assert "unfinished" in page


def test_the_version_1_record_stays_readable():
    path = Path(__file__).with_name("record-v1.json")
    REPORT.validate(json.loads(path.read_text()))
    report = record.load(path)
    verdicts = "not_confirmed confirmed fixed inconclusive errored not_confirmed inconclusive"
    assert [entry.verdict for entry in report.briefs()] == verdicts.split()
    assert report.stored[5].load().runs[0].steps[2].output.base64 == "iVBOR/8="
    for name in FORMATS:
        assert "open-bug" in rendered(name, report)


@pytest.mark.parametrize("name", FORMATS)
def test_a_followed_redirect_and_an_unreadable_body_are_shown(name):
    headers = [("Set-Cookie", "sid=s3cr3tvalue")]
    redirect = results.http_step("a", "/old", 302, b"leaked s3cr3tvalue", received=headers).observation
    step = results.step(output=Output(unreadable="an unknown encoding"), earlier=(redirect,))
    report = results.report_of([results.confirmed(trigger=replace(results.firing(b""), steps=(step,)))])
    page = rendered(name, report)
    assert "leaked [redacted]" in page
    assert "an unknown encoding" in page
    assert "s3cr3t" not in page
    REPORT.validate(json.loads(rendered("json", report)))


def test_junit_keeps_failures_apart_from_errors():
    root = ElementTree.fromstring(
        rendered("junit", results.report_of(results.one_of_each(), unfinished=["z"]))
    )
    assert [root.get(key) for key in ("tests", "failures", "errors")] == ["7", "1", "3"]
    assert [case.get("name") for case in root.findall(".//error/..")] == ["undeclared", "typo", "z"]
    [failure] = root.findall(".//failure")
    assert failure.get("message") == "confirmed (expected not_confirmed): The trigger fired."
    assert results.CANARY in failure.text


def test_junit_names_stay_unique_when_redaction_makes_labels_alike():
    twins = [results.passing("a", matrix={"key": key}) for key in ("secret-one", "secret-two")]
    root = ElementTree.fromstring(
        rendered("junit", results.report_of(twins, secrets=["secret-one", "secret-two"]))
    )
    assert len({case.get("name") for case in root.iter("testcase")}) == 2


def test_junit_of_an_incomplete_run_is_not_green():
    page = rendered("junit", results.report_of([results.passing()], stopped="shard 2/2 is missing"))
    assert ElementTree.fromstring(page).find(".//error").text == "shard 2/2 is missing"


def test_sarif_has_a_result_for_each_confirmed_finding():
    accepted = results.confirmed("known", expected=Verdict.CONFIRMED, location=Location(path="a b/c#.py"))
    run = sarif_run(results.report_of([results.confirmed(), results.fixed(), accepted]))
    places = [each["locations"][0]["physicalLocation"] for each in run["results"]]
    assert [(at["artifactLocation"]["uri"], at["region"]["startLine"]) for at in places] == [
        ("app/files.py", 31),
        ("a%20b/c%23.py", 1),
    ]
    rule = run["tool"]["driver"]["rules"][0]
    assert rule["properties"]["tags"] == ["security", "external/cwe/cwe-022"]
    assert rule["properties"]["security-severity"] == "8.0"
    assert results.CANARY in rule["help"]["text"]
    assert run["invocations"][0]["executionSuccessful"]


def test_sarif_fingerprints_follow_the_spec_and_not_the_line():
    def fingerprint(**about):
        return sarif_run(results.report_of([results.confirmed(**about)]))["results"][0]["partialFingerprints"]

    assert fingerprint() == fingerprint(location=Location(path="app/files.py", line=99))
    assert fingerprint() != fingerprint(matrix={"db": "sqlite"})


def test_sarif_keeps_the_alert_of_an_undecided_spec_and_holds_back_no_other():
    broken = results.errored()
    was_open = replace(broken, verdict=Verdict.CONFIRMED)
    [before] = sarif_run(results.report_of([was_open]))["results"]
    run = sarif_run(results.report_of([broken, results.confirmed(), results.fixed()]))
    other, after = run["results"]
    assert run["invocations"][0]["executionSuccessful"]
    assert other["ruleId"] == "open-bug"
    assert all(after[key] == before[key] for key in ("ruleId", "locations", "partialFingerprints"))
    assert after["message"]["text"].startswith("typo may be open: its spec is errored")


@pytest.mark.parametrize("gap", [{"unfinished": ["late"]}, {"stopped": "shard 2/2 is missing"}])
def test_sarif_of_an_incomplete_run_closes_no_alert(gap):
    run = sarif_run(results.report_of([results.passing()], selection=". --tag é/", **gap))
    assert not run["invocations"][0]["executionSuccessful"]


def test_sarif_keeps_to_the_limits_and_the_worst_findings(monkeypatch):
    monkeypatch.setattr(sarif_report, "MOST_RESULTS", 1)
    wordy = Finding(title="t" * 5000, severity="critical", cwe=tuple(range(1, 40)))
    run = sarif_run(results.report_of([results.confirmed(), results.confirmed("worst", finding=wordy)]))
    [rule] = run["tool"]["driver"]["rules"]
    assert (rule["id"], len(rule["properties"]["tags"])) == ("worst", 10)
    assert len(rule["shortDescription"]["text"]) <= 1024 >= len(rule["fullDescription"]["text"])
    assert not run["invocations"][0]["executionSuccessful"]


def test_markdown_fits_a_comment_and_says_what_is_left_out():
    many = [make(f"{make.__name__}-{n}") for n in range(300) for make in (results.confirmed, results.passing)]
    page = rendered("markdown", results.report_of(many))
    assert len(page.encode()) < 65_536
    assert "300 unexpected, 300 as expected" in page
    assert page.count("more did not fit") == 3


@pytest.mark.parametrize("name", ["junit", "sarif", "markdown", "html"])
def test_evidence_deep_in_long_output_is_shown(name):
    output = b"filler\n" * 50_000 + b"x" * 9000 + results.CANARY.encode() + b"y" * 100_000
    page = rendered(name, results.report_of([results.confirmed(trigger=results.firing(output))]))
    assert results.CANARY in page
    assert len(page) < 30_000
