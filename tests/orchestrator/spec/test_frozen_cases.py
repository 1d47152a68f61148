"""A case is plain data: it can be sent, compared and used as a key."""

import pickle
from dataclasses import fields, is_dataclass
from pathlib import Path

import pytest
from msgspec import Struct, structs

from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.spec.problems import SpecError
from nyx_orch.orchestrator.spec.read.cases import Overrides
from nyx_orch.orchestrator.spec.read.loader import load_specs
from nyx_orch.orchestrator.spec.templates.deferred import Deferred
from support.command import write
from support.specs import load

ROOT = Path(__file__).parents[3]

# What the examples lack.
CHAIN = """
apiVersion: nyx-orch/v1
kind: Chain
name: NAME
vars: {mode: strict, unused: 1}
files: {big: {template: "{{ canary * 5000 }}"}, bigger: {repeat: a, times: 90000}}
environment:
  services:
    app:
      command: [python3, app.py]
      env: {MODE: "{{ vars.mode if canary.startswith('real') else '' }}"}
      ready: {log: "{{ canary }}"}
steps:
  - id: first
    run: [echo, "{{ payload }}", $NYX_PAYLOAD_PATH]
    payload: {repeat: a, times: 90000}
    control: b
    outputs: {word: {regex: "({{ canary }})"}}
  - id: second
    http: {service: app, json: {a: 1.50, b: "{{ steps.first.stdout }}", c: "{{ callback_url }}"}}
    check: {json: {path: a, equals: {b: ["{{ canary }}"]}}}
oracle: {any: [{callback: true}, {log_contains: {service: app, text: "{{ canary }}"}}]}
"""
TESTS = "{apiVersion: nyx-orch/v1, kind: Harness, name: a, harness: {pytest: test_a.py::test_it}}"


def deferred_in(value):
    if isinstance(value, Deferred):
        yield value
    elif is_dataclass(value):
        yield from deferred_in(tuple(getattr(value, each.name) for each in fields(value)))
    elif isinstance(value, Struct):
        yield from deferred_in(structs.astuple(value))
    elif isinstance(value, tuple):
        for each in value:
            yield from deferred_in(each)


def rendered(case):
    target = case.current
    address = {"url": "http://127.0.0.1:7", "host": "127.0.0.1", "port": 7}
    services = (*target.named_services, *(each.name for each in target.environment.services))
    names = {
        "canary": "real-canary",
        "callback_url": "http://127.0.0.1:9",
        "payload": '["real-payload"]',
        "services": dict.fromkeys(services, address),
        "steps": {
            step.id: {"stdout": "1", "status": 200, "outputs": dict.fromkeys(step.outputs.sample, "1")}
            for step in target.steps
        },
    }
    return [(each.sample, each.resolve(names)) for each in deferred_in(case)]


@pytest.mark.parametrize("spec", [None, CHAIN, TESTS], ids=["examples", "chain", "tests"])
def test_a_case_is_the_same_when_sent_or_read_again(spec, tmp_path):
    write(tmp_path, {"test_a.py": "def test_it(): pass"})

    def read():
        if spec:
            return load(tmp_path, spec).cases
        return load_specs([str(ROOT / "specs")], Permissions(current_folder=ROOT), Overrides()).cases

    for case, again in zip(read(), read(), strict=True):
        sent = pickle.loads(pickle.dumps(case))
        assert sent == case == again
        assert hash(sent) == hash(case) == hash(again)
        assert rendered(sent) == rendered(case) != []


def test_parts_are_equal_across_files_only_if_every_pass_gets_the_same(tmp_path):
    def parts(name, **variables):
        [case] = load(tmp_path, f"# {name}\n" + CHAIN.replace("NAME", name), f"{name}.yaml", variables).cases
        return case.current.environment, case.current.files, case.current.steps

    assert len({parts("one"), parts("two", unused=2)}) == 1
    # The made-up canary hides this difference.
    assert parts("one") != parts("two", mode="lax")


def test_a_file_that_is_read_late_is_still_held_to_the_grants(tmp_path):
    project, outside = tmp_path / "project", tmp_path / "outside"
    write(tmp_path, {"project/data": "a" * 90_000, "outside": "private"})
    [case] = load(project, CHAIN.replace("bigger: {repeat: a, times: 90000}", "late: {file: data}")).cases
    (project / "data").unlink()
    (project / "data").symlink_to(outside)
    with pytest.raises(SpecError, match="outside what a spec may read"):
        rendered(pickle.loads(pickle.dumps(case)))


def test_a_large_value_is_not_sent_with_its_case(tmp_path):
    assert len(pickle.dumps(load(tmp_path, CHAIN).cases)) < 30_000
