"""The words that all formats share, so that they tell the same story."""

import re
from collections.abc import Iterator

from msgspec import Struct

from nyx_orch.orchestrator.report.document import Content, Entry, Finding, Report, Run, Step
from nyx_orch.orchestrator.results import Verdict


def verdict_of(entry: Entry) -> str:
    return "unfinished" if entry.standing == "unfinished" else entry.verdict.value


def surprise(entry: Entry) -> str:
    """Why the result does not pass, in a few words. Empty if it does."""
    if entry.standing == "undecided":
        return entry.reason
    if entry.standing != "failed":
        return ""
    if entry.verdict == entry.expected and entry.accepted_until:
        return f"accepted only until {entry.accepted_until}"
    return f"expected {entry.expected.value}"


def judgement(entry: Entry) -> str:
    """Such as "fixed", or "confirmed (expected fixed)"."""
    why = surprise(entry)
    return verdict_of(entry) + (f" ({why})" if why else "")


def is_web_link(reference: str) -> bool:
    return bool(
        re.fullmatch(r"https?://(?:[\w.~:/?#@!$&()*+,;=-]|%[0-9A-Fa-f]{2}){1,2000}", reference, re.ASCII)
    )


def headline(report: Report) -> str:
    summary = report.summary()
    counts = {
        "unexpected": summary.failed,
        "undecided": summary.undecided,
        "unfinished": summary.unfinished,
        "as expected": summary.passed,
    }
    parts = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return f"{counted(summary.total, 'spec')}: {parts}" if parts else "No specs"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def seconds(duration: float) -> str:
    if duration < 1:
        return f"{duration * 1000:.0f} ms"
    return f"{duration:.1f} s" if duration < 120 else f"{duration / 60:.1f} min"


def finding_facts(entry: Entry) -> list[str]:
    finding = entry.finding
    facts = [finding.id, finding.severity, *(f"CWE-{number}" for number in finding.cwe), finding.location]
    if entry.accepted_until:
        facts.append(f"accepted until {entry.accepted_until}")
    return [fact for fact in facts if fact] + step_findings(entry)


def step_findings(entry: Entry) -> list[str]:
    broken_at = entry.broken_by and entry.broke_at
    return [
        "broken by " * (step == broken_at) + step_finding(step, finding)
        for step, finding in entry.step_findings.items()
    ]


def step_finding(step: str, finding: Finding) -> str:
    """Such as "APP-12 at upload"."""
    return f"{finding.id or finding.title or 'the finding'} at {step}"


def proof_of(entry: Entry) -> str:
    """Such as "undo and witness". Empty if nothing showed that the spec can fire."""
    return " and ".join(entry.proofs)


def revision_facts(entry: Entry) -> list[str]:
    repos: dict[tuple[str, str, bool], list[str]] = {}
    for each in entry.revisions:
        repos.setdefault((each.variant, each.commit, each.dirty), []).append(each.repo)
    return [
        f"{variant}{'' if names == ['.'] else ' ' + ', '.join(names)} at {commit[:12]}"
        + " with uncommitted changes" * dirty
        for (variant, commit, dirty), names in repos.items()
    ]


class Pass(Struct, frozen=True):
    """A run, with its name and what became of it."""

    run: Run
    # Such as "baseline trigger 2".
    title: str
    # Such as "fired", or "no longer fires".
    outcome: str
    # "fired", "trouble" or "quiet".
    tone: str


def passes(entry: Entry) -> list[Pass]:
    numbered = {run.role for run in entry.runs if run.index}
    fired_before = {
        run.index for run in entry.runs if run.variant == "baseline" and run.role == "trigger" and run.fired
    }
    found = []
    for run in entry.runs:
        title = ("baseline " if run.variant == "baseline" else "") + run.role
        title += f" {run.access_role or run.index + 1}" if run.access_role or run.role in numbered else ""
        title += "".join(f" ({step.payload_file})" for step in run.steps if step.payload_file)
        title += f", repeat {run.repeat}" if run.repeat else ""
        title += f", of {run.tries} tries" if run.tries > 1 else ""
        is_fixed = entry.verdict == Verdict.FIXED and run.variant == "current" and run.index in fired_before
        found.append(Pass(run, title, *_outcome(run, entry, is_fixed)))
    return found


def most_telling(every: list[Pass], most: int) -> list[Pass]:
    """In their order. Where there are too many, quiet ones give way."""
    kept = sorted(range(len(every)), key=lambda at: every[at].tone == "quiet")[:most]
    return [every[at] for at in sorted(kept)]


def _outcome(run: Run, entry: Entry, is_fixed: bool) -> tuple[str, str]:
    place = f" at {run.broke_at}" if run.broke_at and entry.kind == "Chain" else ""
    if run.role == "witness":
        return ("fired", "quiet") if run.fired else (f"did not fire{place}", "trouble")
    if run.fired:
        return "fired", "fired"
    if run.faults:
        return run.faults[0].reason.replace("_", " ") + place, "trouble"
    if run.role == "control":
        return ("clean", "quiet") if run.clean else (f"failed{place}", "trouble")
    if is_fixed:
        return "no longer fires" + (f", rejected{place}" if run.rejected else ""), "quiet"
    if run.denied:
        return f"denied by the system{place}", "trouble"
    if run.rejected:
        return f"rejected{place}", "quiet"
    return ("did not fire", "quiet") if run.clean else (f"failed{place}", "trouble")


def troubles(run: Run) -> list[str]:
    """What went wrong, each said once."""
    said = [fault.message for fault in run.faults] + ([] if run.rejected else [run.problem])
    return [each for each in dict.fromkeys(said) if each]


class Exhibit(Struct, frozen=True):
    """Something that a run wrote, and the evidence in it."""

    title: str
    content: Content
    marks: tuple[str, ...] = ()


def step_exhibits(run: Run, step: Step) -> Iterator[Exhibit]:
    """The oracle reads the last step only, so only that one has marks."""
    for answer in step.other_answers:
        to = f" to {answer.request.method} {answer.request.target}" if answer.request else ""
        head = "".join(f"{header.name}: {header.value}\n" for header in answer.http_headers)
        body = answer.output
        shown = Content(f"{head}\n{body.text}".strip("\n"), None, body.truncated, body.unreadable)
        yield Exhibit(f"also {answer.ending}{to}", shown, _marks(run, None) if step is run.steps[-1] else ())
    sources = {
        "output": ("body" if step.request else "stdout", step.output),
        "console": ("console", step.console),
        # What the browser said itself, such as that it refused to run a script.
        "stderr": ("browser" if step.request else "stderr", step.stderr),
    }
    sources |= {f"file:{path}": (f"file {path}", content) for path, content in step.files.items()}
    for source, (title, content) in sources.items():
        if content.text or content.unreadable or source.startswith("file:"):
            yield Exhibit(title, content, _marks(run, source) if step is run.steps[-1] else ())


def effect_exhibits(run: Run) -> Iterator[Exhibit]:
    for effect in run.effects:
        yield Exhibit(effect.title, effect.content, _marks(run, effect.source))
    for service, content in run.service_logs.items():
        if content.text or content.unreadable:
            yield Exhibit(f"log of {service}", content, _marks(run, f"log:{service}"))


def what_is_missing(content: Content) -> str:
    if content.unreadable:
        return f"could not be read: {content.unreadable}"
    return "not all was kept" if content.truncated else ""


def _marks(run: Run, source: str | None) -> tuple[str, ...]:
    return tuple(each.excerpt.text for each in run.evidence if each.source == source and each.excerpt.text)
