"""Say once what would make a suite faster, with the lines to add."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from nyx_orch.orchestrator import api
from nyx_orch.orchestrator.execute.resources.groups import environment_key

# Shorter than this, a run is mostly the start of Python itself.
_SLOW_SETUP_SECONDS = 0.15


def _could_share(case: api.Case, _: api.Entry) -> Hashable:
    environment = case.current.environment
    return (
        environment.share is None
        and (environment.services or environment.repos)
        and environment_key(case.current)
    )


def _could_preload(case: api.Case, entry: api.Entry) -> Hashable:
    action = case.current.steps[0].action
    if case.subject.kind != "Harness" or action.preload or not entry.runs:
        return None
    harness = case.document.data["harness"]
    # Even the quickest run has the whole of `setup`, and a harmless input seldom takes long.
    seconds = [step.elapsed for run in entry.runs for step in run.steps]
    is_slow = min(seconds, default=0) > max(_SLOW_SETUP_SECONDS, sum(seconds) / len(entry.runs) / 2)
    imports = harness.get("lang") == "python" and "import" in str(harness.get("setup"))
    return imports and is_slow and case.current.workspace


# For each: what the specs that would gain together have in common, if this one would; and what to say.
_HINTS: dict[Callable[[api.Case, api.Entry], Hashable], str] = {
    _could_share: "start the same services for every pass. To start them once, add to each, or to their Base:"
    "\n  environment:\n    share: true   # false ends this hint",
    _could_preload: "are slow to start. To run the imports of their `setup` once, move them to:"
    "\n  harness:\n    preload: |\n      import yourapp",
}


def with_hints(
    events: Iterable[api.Event], cases: Sequence[api.Case], hints: list[str]
) -> Iterator[api.Event]:
    """The same events. After the last, `hints` is filled."""
    gaining: dict[str, dict[Hashable, list[str]]] = {text: defaultdict(list) for text in _HINTS.values()}
    for event in events:
        if isinstance(event, api.Finished) and event.result.verdict != "errored":
            for in_common, text in _HINTS.items():
                if key := in_common(case := cases[event.index], event.result):
                    gaining[text][key].append(case.subject.label)
        yield event
    for text, groups in gaining.items():
        if len(labels := max(groups.values(), key=len, default=[])) > 1:
            hints.append(f"hint: {min(labels)} and {len(labels) - 1} more {text}")
