"""JUnit XML: an unexpected verdict is a failure; an undecided or unfinished spec is an error."""

from collections import Counter
from collections.abc import Iterable, Iterator

from nyx_orch.orchestrator.report import text, wording
from nyx_orch.orchestrator.report.document import Entry, Report, Stored
from nyx_orch.orchestrator.report.printable import clipped, one_line, printable

_MOST_TEXT = 32_000


def render(report: Report) -> Iterator[bytes]:
    summary, run = report.summary(), report.invocation
    # A run can be incomplete though each spec in it passed: a merge that lacks a shard, say.
    gap = run.stopped if not summary.unfinished else None
    counts = _attributes(
        name="nyx-orch",
        tests=summary.total + bool(gap),
        failures=summary.failed,
        errors=summary.undecided + summary.unfinished + bool(gap),
        time=f"{run.duration:.3f}",
    )
    more = _attributes(skipped=0, timestamp=run.started.removesuffix("Z"))
    yield b'<?xml version="1.0" encoding="UTF-8"?>\n'
    yield f"<testsuites{counts}>\n<testsuite{counts}{more}>\n".encode()
    for name, each in zip(_unique_names(report.briefs()), report.stored, strict=True):
        yield _case(name, each).encode()
    if gap:
        error = f"<error{_attributes(message=gap, type='stopped')}>{_escaped(gap)}</error>"
        yield f'  <testcase classname="nyx-orch" name="(the run is complete)">{error}</testcase>\n'.encode()
    yield b"</testsuite>\n</testsuites>\n"


def _unique_names(entries: Iterable[Entry]) -> list[str]:
    """Labels are unique, but redaction and shortening can make two alike."""
    named = [(one_line(entry.label, 250), entry.id) for entry in entries]
    counts = Counter(name for name, _ in named)
    return [name if counts[name] == 1 else f"{name} ({id_})" for name, id_ in named]


def _case(name: str, stored: Stored) -> str:
    entry = stored.brief
    about = _attributes(
        classname=entry.path, name=name, file=entry.path, line=entry.line, time=f"{entry.duration:.3f}"
    )
    facts = {"verdict": wording.verdict_of(entry), "reason": entry.reason, "expected": entry.expected.value}
    facts |= {"finding": ", ".join(wording.finding_facts(entry)), "backend": entry.backend.name}
    facts |= {"proofs": wording.proof_of(entry)}
    properties = "".join(
        f"<property{_attributes(name=key, value=value)}/>" for key, value in facts.items() if value
    )
    body = f"    <properties>{properties}</properties>\n"
    if entry.standing != "passed":
        tag = "failure" if entry.standing == "failed" else "error"
        message = f"{wording.judgement(entry)}: {entry.message}"
        account = clipped(text.plain(text.explanation(stored.load(), text.Detail.BRIEF)), _MOST_TEXT)
        body += (
            f"    <{tag}{_attributes(message=message, type=facts['verdict'])}>{_escaped(account)}</{tag}>\n"
        )
    return f"  <testcase{about}>\n{body}  </testcase>\n"


def _attributes(**values: object) -> str:
    return "".join(f' {name}="{_escaped(one_line(str(value), 1000))}"' for name, value in values.items())


def _escaped(value: str) -> str:
    # Some CI servers publish any file that a test's text names in this way.
    value = printable(value).replace("[[ATTACHMENT|", "[[ATTACHMENT\\|")
    return value.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;").replace('"', "&quot;")
