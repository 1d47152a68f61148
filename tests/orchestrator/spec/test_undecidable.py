"""A spec that is known to be unable to decide is refused, and one that only looks so is not."""

import pytest

from support.command import nyx
from support.specs import chain, errors, harness, load, outcome, run_table, save

PLANT = "secret = '{{ canary }}'"
TRUE = {"run": "true"}
PLACES_FOR_CODE = [
    lambda code: harness(code={"setup": code}),
    lambda code: harness(code={"teardown": code}),
    lambda code: harness(code, sandbox={"env": {"INPUT": "{{ payload }}"}}),
    lambda code: chain({"run": code}),
    lambda code: chain(TRUE, environment={"services": {"web": {"command": code}}}),
]


@pytest.mark.parametrize("spec", PLACES_FOR_CODE)
def test_a_template_in_code_is_refused_unless_it_is_literal_or_a_comment(tmp_path, spec):
    (problem,) = errors(tmp_path, spec(PLANT))
    assert "never rendered" in problem.message
    assert repr(PLANT) in repr(load(tmp_path, spec({"literal": PLANT})).cases[0].current)
    assert load(tmp_path, spec(f"True  # {PLANT}")).cases


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("print(input())", "never arrive"),
        ("print(input())  # NYX_PAYLOAD_PATH", "never arrive"),
        (f"{PLANT}\nprint(@PAYLOAD)", "never rendered"),
    ],
)
def test_a_harness_file_is_held_to_the_rules_of_code(tmp_path, code, says):
    save(tmp_path, code, "poc.py")
    (problem,) = errors(tmp_path, harness(None, code={"file": "poc.py"}))
    assert says in problem.message


def test_a_harness_file_may_leave_the_reading_to_other_code(tmp_path):
    save(tmp_path, "import helper; helper.run('{{ payload }}')", "poc.py")
    spec = harness(None, code={"file": "poc.py"}, sandbox={"env": {"INPUT": "{{ payload }}"}})
    assert load(tmp_path, spec).cases


def output_of(step):
    return {"template": f"{{{{ steps.{step}.stdout }}}}"}


def echo(payload, control):
    return {"run": "echo @PAYLOAD", "payload": payload, "control": control}


@pytest.mark.parametrize(
    "spec",
    [
        harness(payload="a", control=["b", {"literal": "a"}]),
        harness(payload={"template": "{{ matrix.p }}"}, matrix={"p": ["bad", "good"]}),
        chain(TRUE, echo(output_of("s0"), output_of("s0"))),
        chain({"run": "echo @PAYLOAD", "payload": "x"}, echo("a", "a")),
    ],
)
def test_a_payload_that_is_its_control_is_refused(tmp_path, spec):
    (problem,) = errors(tmp_path, spec)
    assert "the same as the control" in problem.message


@pytest.mark.parametrize(
    "spec",
    [chain(TRUE, TRUE, echo(output_of("s0"), output_of("s1"))), chain(echo("a", "a"), echo("a", "b"))],
)
def test_passes_that_differ_somewhere_are_valid(tmp_path, spec):
    assert load(tmp_path, spec).cases


@pytest.mark.parametrize("command", ["validate", "plan", "apply"])
def test_a_mistyped_variable_is_exit_2(tmp_path, command):
    save(tmp_path, harness(vars={"version": 1}, description="vars.verison is no variable"))
    done = nyx(command, ".", "--var", "verison=2", cwd=tmp_path)
    assert done.returncode == 2
    assert "did you mean `version`?" in done.stderr


@pytest.mark.parametrize("template", ["vars.x", "vars['x'] | default(1)", "vars.get('x')"])
def test_a_variable_need_not_be_declared_if_a_template_reads_it(tmp_path, template):
    save(tmp_path, harness(payload={"template": f"{{{{ {template} }}}}"}), "used.yaml")
    assert load(tmp_path, chain({"uses": "used.yaml"}), variables={"x": 2}).cases


def test_an_output_that_never_came_fires_nothing_through_any_filter(tmp_path):
    step = {
        "run": 'if [ @PAYLOAD = bad ]; then echo "refused, line 19"; exit 1; fi; echo id=abc YWJj 0',
        "payload": "bad",
        "control": "good",
        "outputs": {"id": {"regex": r"id=(\w+)"}},
        "rejected_when": {"exit_code": 1},
    }
    oracles = {
        "negated": {"not": {"output_contains": "{{ steps.s0.outputs.id | b64encode }}"}},
        "length": {"output_contains": "line {{ steps.s0.outputs.id | length }}"},
        "status": {"not": {"output_contains": "{{ steps.s1.status }}"}},
    }
    later = {"run": "echo YWJj 0"}
    table = {
        name: (None, chain(step, *[later] * (name == "status"), oracle=oracle, expect="not_confirmed"))
        for name, oracle in oracles.items()
    }
    results = run_table(tmp_path, table)
    assert {outcome(result) for result in results.values()} == {"not_confirmed rejected at s0"}
