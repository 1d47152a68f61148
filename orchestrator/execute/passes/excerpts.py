"""Once a pass is judged, keep only excerpts of its long texts, so that memory and records stay small."""

from collections.abc import Callable, Collection, Iterable, Sequence

from nyx_orch.backends.contract import MIB, Output
from nyx_orch.backends.values import replace
from nyx_orch.orchestrator.conditions.responses import Responses
from nyx_orch.orchestrator.credentials import credentials_in, credentials_printed_in
from nyx_orch.orchestrator.observations import Observation, Request, by_request
from nyx_orch.orchestrator.redaction import is_credential
from nyx_orch.orchestrator.results import Run, StepRecord
from nyx_orch.orchestrator.spec.condition import Condition
from nyx_orch.orchestrator.spec.model import to_bytes, to_text

# What all the passes of one result share.
_RESULT_BYTES = 8 * MIB
# Of one text: the most, the most where the pass was clean and silent, and the least whatever the share.
_MOST = 64 * 1024
_MOST_IF_QUIET = 16 * 1024
_LEAST = 512
_MOST_MARKERS = 4
_MOST_RESPONSES = 4
# Messages are there to be read, so only an outsize one is cut.
_LONG_MESSAGE = 16 * 1024
_MANY_CREDENTIALS = 32
# Reports mask what is left of a secret on either side of an ellipsis.
_GAP = b"...\n[%d bytes are not kept]\n..."


def excerpted(run: Run, passes: int) -> Run:
    """The run within its share, as one of so many passes of a result."""
    run = _with_screenshots_that_fit(run, _RESULT_BYTES // passes)
    sizes: list[int] = []

    def measured(output: Output) -> Output:
        sizes.append(len(output.data))
        return output

    _changed(run, measured)
    share = _RESULT_BYTES // passes // max(1, sum(size > _LEAST for size in sizes))
    is_quiet = run.clean and not (run.fired or run.faults or run.denied)
    most = max(_LEAST, min(share, _MOST_IF_QUIET if is_quiet else _MOST))
    if max(sizes, default=0) <= most:
        return run
    evidence, looked_at = (
        tuple(replace(each, excerpt=each.excerpt[: most // 8]) for each in found)
        for found in (run.evidence, run.looked_at)
    )
    markers = [each.excerpt for each in (*evidence, *looked_at) if each.excerpt][:_MOST_MARKERS]
    # Without what surrounds it, reports could not tell whether an excerpt is a part of a secret.
    looked_at = tuple(each for each in looked_at if each.excerpt in (b"", *markers))
    credentials = set(run.credentials)
    kept: list[bytes] = []

    def cut(output: Output) -> Output:
        if len(output.data) > most:
            credentials.update(credentials_printed_in(output.data))
            output = replace(output, data=excerpt(output.data, markers, most), truncated=True)
        kept.append(output.data)
        return output

    run = _changed(replace(run, evidence=evidence, looked_at=looked_at), cut)
    if len(credentials) > _MANY_CREDENTIALS:
        shown = b"".join(kept)
        credentials = {each for each in credentials if to_bytes(each) in shown}
    return replace(run, credentials=tuple(sorted(credentials)))


def with_few_responses(run: Run, oracle: Condition) -> Run:
    """Of a repeated request, keep one response of each kind, and one that fires the oracle."""
    steps, credentials = [], set(run.credentials)
    asked = (
        [leaf.part if isinstance(leaf, Responses) else leaf for leaf in oracle.leaves()] if run.fired else []
    )

    def kind_of(answers: list[Observation]) -> tuple[int, ...]:
        """Those that matter most sort last."""
        seen, fires = answers[-1], any(each.evaluate(answers, None).holds for each in asked)
        return fires, seen.is_refusal, seen.http_status or 0

    for step in run.steps:
        if len(requests := by_request(step.observations)) > 1:
            kinds = {kind_of(answers): answers for answers in requests}
            last = kind_of(requests[-1])
            chosen = [*sorted(kinds.keys() - {last})[-_MOST_RESPONSES:], last]
            credentials.update(*map(credentials_in, step.observations))
            steps.append(replace(step, observations=tuple(seen for kind in chosen for seen in kinds[kind])))
        else:
            steps.append(step)
    return replace(run, steps=tuple(steps), credentials=tuple(sorted(credentials)))


def _with_screenshots_that_fit(run: Run, room: int) -> Run:
    """The last step's comes first, since the oracle looks there. A repeat that went well needs none."""
    steps = list(run.steps)
    for at, step in reversed([each for each in enumerate(steps) if each[1].observation.screenshot]):
        *earlier, seen = step.observations
        assert seen.screenshot
        room -= len(seen.screenshot.jpeg) + len(seen.screenshot.text)
        if room < 0 or (run.repeat and run.clean):
            steps[at] = replace(step, observations=(*earlier, replace(seen, screenshot=None)))
    return replace(run, steps=tuple(steps))


def excerpt(data: bytes, markers: Sequence[bytes], most: int) -> bytes:
    """The head, the tail and what surrounds each marker, in about `most` bytes."""
    places = [(at, at + len(marker)) for marker in markers if (at := data.find(marker)) >= 0]
    size = most * 3 // 4 // (2 + len(places))
    spans = [(0, size), *((start - size // 2, end + size // 2) for start, end in places)]
    pieces, position = [], 0
    for start, end in [*sorted(spans), (len(data) - size, len(data))]:
        start, end = max(position, _whole_character(data, start)), _whole_character(data, end)
        if start > position:
            pieces.append(_GAP % (start - position))
        pieces.append(data[start:end])
        position = max(position, end)
    return b"".join(pieces)


def _whole_character(data: bytes, at: int) -> int:
    """The nearest place at or before this one that splits no UTF-8 character."""
    at = max(0, min(at, len(data)))
    starts = (
        each for each in range(at, max(at - 4, -1), -1) if not b"\x80" <= data[each : each + 1] < b"\xc0"
    )
    return next(starts, at)


def _changed(run: Run, change: Callable[[Output], Output]) -> Run:
    """The run with each text that can be long put through `change`."""

    def data(value: bytes) -> bytes:
        return change(Output(value)).data

    def text(value: str, longer_than: int = _LEAST) -> str:
        return to_text(data(to_bytes(value))) if len(value) > longer_than else value

    def named(pairs: Iterable[tuple[str, str]], secret: Collection[str] = ()) -> tuple[tuple[str, str], ...]:
        """A secret stays whole, or reports could not mask it elsewhere."""
        return tuple(
            (name, value if name in secret or is_credential(name) else text(value)) for name, value in pairs
        )

    def request(sent: Request) -> Request:
        return replace(sent, target=text(sent.target), headers=named(sent.headers), body=data(sent.body))

    def observation(seen: Observation) -> Observation:
        return replace(
            seen,
            output=change(seen.output),
            stderr=change(seen.stderr),
            console=change(seen.console),
            framing=change(seen.framing),
            files={path: change(file) for path, file in seen.files.items()},
            http_headers=named(seen.http_headers),
            request=seen.request and request(seen.request),
            raised=seen.raised and replace(seen.raised, message=text(seen.raised.message)),
        )

    def step(record: StepRecord) -> StepRecord:
        return replace(
            record,
            payload=record.payload and data(record.payload),
            observations=tuple(map(observation, record.observations)),
            outputs=dict(named(record.outputs.items(), record.secret_outputs)),
            problem=text(record.problem, _LONG_MESSAGE),
        )

    return replace(
        run,
        steps=tuple(map(step, run.steps)),
        effects=tuple(replace(each, content=change(each.content)) for each in run.effects),
        evidence=tuple(replace(each, says=text(each.says, _LONG_MESSAGE)) for each in run.evidence),
        looked_at=tuple(replace(each, says=text(each.says)) for each in run.looked_at),
        faults=tuple(replace(each, message=text(each.message, _LONG_MESSAGE)) for each in run.faults),
        problem=text(run.problem, _LONG_MESSAGE),
    )
