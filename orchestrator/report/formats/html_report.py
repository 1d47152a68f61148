"""The HTML report. The markup is in the templates of `html/`, which escape every value."""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import jinja2
from markupsafe import Markup, escape

from nyx_orch.orchestrator.report import wording
from nyx_orch.orchestrator.report.curl import curl_command
from nyx_orch.orchestrator.report.document import Content, Header, Report, Run, Step
from nyx_orch.orchestrator.report.excerpts import segments, window
from nyx_orch.orchestrator.report.grid import grids
from nyx_orch.orchestrator.report.printable import clipped, printable_html, visible
from nyx_orch.orchestrator.report.wording import Exhibit, Pass

_FOLDER = Path(__file__).with_name("html")
# In the order of the page.
_STANDINGS = {
    "failed": "Unexpected",
    "undecided": "Undecided",
    "unfinished": "Unfinished",
    "passed": "As expected",
}
# A page must still open when every spec wrote a megabyte. The record holds the rest.
_MOST = {"lines": 60, "characters": 4000, "passes": 24, "callbacks": 20, "open": 5}


def render(report: Report) -> Iterator[bytes]:
    run = report.invocation
    facts = [run.started.replace("T", " ").replace("Z", " UTC"), wording.seconds(run.duration)]
    facts += sorted({entry.backend.name for entry in report.briefs()} - {""})
    facts += [f"shard {run.shard.index}/{run.shard.count}"] if run.shard else []
    pieces = _TEMPLATES.get_template("page.html.j2").generate(
        report=report,
        facts=facts,
        grids=grids(report.briefs()),
        standings=_STANDINGS,
        ordered=[each for key in _STANDINGS for each in report.stored if each.brief.standing == key],
        style=(_FOLDER / "page.css").read_text("utf-8"),
        script=(_FOLDER / "page.js").read_text("utf-8"),
    )
    return (piece.encode() for piece in pieces)


def _shown(value: object) -> object:
    """Every text is bounded, and has its control characters spelled out, before it is escaped."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return visible(clipped(str(value), 2 * _MOST["characters"])) if is_text else value


def _digest(source: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}"


def _is_backing(each: Pass) -> bool:
    run = each.run
    if run.role == "control":
        return each.tone == "quiet" and (run.variant == "baseline" or run.repeat > 0)
    return run.repeat > 0 and each.tone != "trouble"


def _step_state(step_id: str, run: Run) -> tuple[str, str]:
    """A step's class in the picture of a chain, and its caption."""
    step = next((step for step in run.steps if step.id == step_id), None)
    if step is None:
        return ("broke", "did not run") if step_id == run.broke_at else ("unreached", "not reached")
    if run.fired and step is run.steps[-1]:
        return "hit", step.ending
    return "rejected" if step.rejected else "clean" if step.clean else "broke", step.ending


def _sent_by(step: Step) -> Iterator[Exhibit]:
    if step.payload is not None:
        yield Exhibit("payload", step.payload)
    if request := step.request:
        sent = _with_headers(f"{request.method} {request.target}", request.headers)
        sent += f"\n\n{request.body.text}" if request.body.text else ""
        yield Exhibit(f"request to {request.service}", Content(sent))


def _picture(jpeg: bytes) -> Markup:
    """As markup, since plain text is clipped."""
    return Markup(f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}")


def _with_headers(first: str, headers: Iterable[Header]) -> str:
    return "\n".join([first, *(f"{header.name}: {header.value}" for header in headers)])


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_FOLDER),
    autoescape=True,
    finalize=_shown,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters.update(
    clipped=clipped, digest=_digest, printable=lambda markup: Markup(printable_html(str(escape(markup))))
)
_TEMPLATES.tests.update(
    backing=_is_backing, telling=lambda each: not each.run.repeat or each.tone == "trouble"
)
_TEMPLATES.globals.update(
    Exhibit=Exhibit,
    curl_command=curl_command,
    most=_MOST,
    picture=_picture,
    outcomes=lambda passes: "; ".join(f"{each.title}: {each.outcome}" for each in passes),
    segments=segments,
    sent_by=_sent_by,
    step_state=_step_state,
    window=window,
    with_headers=_with_headers,
    wording=wording,
)
