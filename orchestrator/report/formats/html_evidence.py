"""A result's passes as HTML: the picture of a chain, and the passes side by side."""

import html
from collections.abc import Iterable

from nyx_orch.orchestrator.report import wording
from nyx_orch.orchestrator.report.document import Content, Entry, Header, Run, Step
from nyx_orch.orchestrator.report.excerpts import segments, window
from nyx_orch.orchestrator.report.printable import clipped, visible
from nyx_orch.orchestrator.report.wording import Exhibit, Pass

# A page must still open when every spec wrote a megabyte. The record holds the rest.
_MOST_LINES = 60
_MOST_CHARACTERS = 4000
_MOST_PASSES = 24
_MOST_CALLBACKS = 20


def escaped(text: str) -> str:
    return html.escape(visible(clipped(text, 2 * _MOST_CHARACTERS)))


def evidence(entry: Entry) -> str:
    passes = wording.passes(entry)
    shown = wording.most_telling(passes, _MOST_PASSES)
    # The passes that the verdict rests on come first; those that only back them up are folded away.
    main = [each for each in shown if not _is_backing(each)]
    main.sort(key=lambda each: (each.run.role, each.run.index, each.run.variant == "baseline"))
    backing = [each for each in shown if _is_backing(each)]
    page = _picture(entry, [each for each in shown if not each.run.repeat or each.tone == "trouble"])
    page += _columns(main, entry)
    if backing:
        titles = escaped(clipped("; ".join(f"{each.title}: {each.outcome}" for each in backing), 200))
        page += f'<details class="more"><summary>{titles}</summary>{_columns(backing, entry)}</details>'
    if entry.undone.text:
        patch = _marked(Exhibit("patch", entry.undone), from_start=True)
        page += f'<details class="more"><summary>what was undone</summary><pre>\n{patch}</pre></details>'
    if len(shown) < len(passes):
        page += f'<p class="about">The record holds {len(passes) - len(shown)} more passes.</p>'
    return page


def _is_backing(each: Pass) -> bool:
    run = each.run
    if run.role == "control":
        return each.tone == "quiet" and (run.variant == "baseline" or run.repeat > 0)
    return run.repeat > 0 and each.tone != "trouble"


def _picture(entry: Entry, passes: list[Pass]) -> str:
    if entry.kind != "Chain" or not entry.step_ids or not passes:
        return ""
    rows = ""
    for each in passes:
        steps = {step.id: step for step in each.run.steps}
        nodes = "".join(_node(step_id, steps.get(step_id), each.run) for step_id in entry.step_ids)
        rows += (
            f'<div class="lane"><span>{each.title}</span><ol>{nodes}</ol>'
            f'<b class="{each.tone}">{escaped(each.outcome)}</b></div>'
        )
    return f'<div class="chain">{rows}</div>'


def _node(step_id: str, step: Step | None, run: Run) -> str:
    if step is None:
        state, ending = ("broke", "did not run") if step_id == run.broke_at else ("unreached", "not reached")
    elif run.fired and step is run.steps[-1]:
        state, ending = "hit", step.ending
    else:
        state, ending = "rejected" if step.rejected else "clean" if step.clean else "broke", step.ending
    return f'<li class="{state}"><b>{escaped(step_id)}</b><small>{escaped(clipped(ending, 24))}</small></li>'


def _columns(passes: list[Pass], entry: Entry) -> str:
    return f'<div class="passes">{"".join(_column(each, entry) for each in passes)}</div>' if passes else ""


def _column(each: Pass, entry: Entry) -> str:
    run = each.run
    parts = [f'<h3>{each.title}<b class="{each.tone}">{escaped(each.outcome)}</b></h3>']
    for step in run.steps:
        if entry.kind != "Chain":
            parts.append(_step(step, run) + _figure("ended", escaped(step.ending), "plain"))
            continue
        opened = " open" if step is run.steps[-1] else ""
        parts.append(
            f'<details class="step"{opened}><summary><b>{escaped(step.id)}</b> {escaped(step.ending)}'
            f"</summary>{_step(step, run)}</details>"
        )
    if run.callbacks:
        parts.append(_figure("callback", escaped("\n".join(run.callbacks[:_MOST_CALLBACKS]))))
    for log in wording.effect_exhibits(run):
        opened = " open" if log.marks or each.tone == "trouble" else ""
        parts.append(
            f'<details class="step"{opened}><summary>{escaped(log.title)}</summary>'
            f"<pre>\n{_marked(log)}</pre></details>"
        )
    parts += [f'<p class="said fired">{escaped(found.says)}</p>' for found in run.evidence]
    parts += [f'<p class="said trouble">{escaped(said)}</p>' for said in wording.troubles(run)]
    versions = [f"{name} {version}" for name, version in run.versions.items()]
    parts.append(f"<footer>{escaped(' · '.join([*versions, wording.seconds(run.duration)]))}</footer>")
    return f'<section class="pass">{"".join(parts)}</section>'


def _step(step: Step, run: Run) -> str:
    exhibits = [] if step.payload is None else [Exhibit("payload", step.payload)]
    if request := step.request:
        sent = _lines(f"{request.method} {request.target}", request.headers)
        sent += f"\n\n{request.body.text}" if request.body.text else ""
        exhibits.append(Exhibit(f"request to {request.service}", Content(sent)))
    page = "".join(_figure(each.title, _marked(each, from_start=True)) for each in exhibits)
    if step.http_headers:
        headers = escaped(_lines(step.ending, step.http_headers))
        page += f'<details class="more"><summary>response headers</summary><pre>{headers}</pre></details>'
    page += "".join(_figure(each.title, _marked(each)) for each in wording.step_exhibits(run, step))
    if step.outputs:
        page += _figure(
            "outputs", escaped("\n".join(f"{key} = {each}" for key, each in step.outputs.items()))
        )
    return page


def _lines(first: str, headers: Iterable[Header]) -> str:
    return "\n".join([first, *(f"{header.name}: {header.value}" for header in headers)])


def _figure(title: str, markup: str, style: str = "") -> str:
    # A browser drops one newline after <pre>, which must not be the text's own.
    return f'<figure class="{style}"><figcaption>{escaped(title)}</figcaption><pre>\n{markup}</pre></figure>'


def _marked(exhibit: Exhibit, *, from_start: bool = False) -> str:
    text = exhibit.content.text
    start, end = 0, min(len(text), _MOST_CHARACTERS)
    if not from_start:
        start, end = window(text, exhibit.marks, lines=_MOST_LINES, characters=_MOST_CHARACTERS)
    markup = f"<i>{start:,} characters before this</i>" if start else ""
    for piece, marked in segments(text, exhibit.marks, (start, end)):
        shown = escaped(piece.replace("\r\n", "\n"))
        markup += f"<mark>{shown}</mark>" if marked else shown
    markup += f"<i>{len(text) - end:,} more characters</i>" if end < len(text) else ""
    if missing := wording.what_is_missing(exhibit.content):
        markup += f"<i>{escaped(missing)}</i>"
    return markup or "<i>empty</i>"
