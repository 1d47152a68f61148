"""Reading many specs keeps none of their large values in memory."""

import gc
import tracemalloc

import pytest

from nyx_orch.orchestrator.spec import limits
from support.specs import chain, errors, harness, load, outcome, run_one, save

SIZE = 500_000
REPEAT = {"repeat": "a", "times": SIZE}
WEB = {"services": {"web": {"command": ["serve"]}}}
MANY = {"matrix": {"n": list(range(10))}}


@pytest.mark.parametrize(
    "spec",
    [
        harness(payload=REPEAT),
        harness(payload={"file": "large"}),
        harness(control={"template": f"{{{{ 'a' * {SIZE} }}}}"}),
        harness(payload=REPEAT, files={"a": {"template": "{{ payload }}"}}),
        harness(payload=REPEAT, oracle={"any": [{"output_contains": "{{ payload }}"}]}),
        harness(files={"a": REPEAT}, vars={"a": 1}, baseline={"vars": {"a": 2}}),
        chain({"http": {"service": "web", "body": "{{ payload }}"}, "payload": REPEAT}, environment=WEB),
    ],
)
def test_a_large_value_is_not_kept(tmp_path, spec):
    save(tmp_path, "a" * SIZE, "large")
    load(tmp_path, spec)
    tracemalloc.start()
    try:
        loaded = load(tmp_path, spec | MANY)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(loaded.cases) == 10
    assert kept < 2 * SIZE


def test_it_arrives_whole(tmp_path):
    invoke = f"print('HIT' * (@PAYLOAD == open('copy').read() == open('fixed').read() == 'a' * {SIZE}))"
    files = {"copy": {"template": "{{ payload }}"}, "fixed": REPEAT}
    assert (
        outcome(run_one(tmp_path, harness(invoke, payload=REPEAT, files=files))) == "confirmed oracle_fired"
    )


def test_what_has_to_be_kept_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "KEPT_BYTES", 5 * SIZE)
    assert load(tmp_path, harness(payload=REPEAT) | MANY).cases
    (problem,) = errors(tmp_path, harness(vars={"a": f"{{{{ matrix.n ~ 'a' * {SIZE} }}}}"}) | MANY)
    assert "together pass the limit" in problem.message
