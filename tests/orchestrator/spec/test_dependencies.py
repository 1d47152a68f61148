"""What a spec depends on comes from its templates. Words elsewhere change nothing."""

import pytest

from support.command import write
from support.specs import chain, load, save

TRUE = {"run": "true"}


def target(folder, spec):
    return load(folder, spec).cases[0].current


@pytest.mark.parametrize(
    ("template", "read"),
    [
        ("{{ steps.s0.stdout }}", {"s0"}),
        ("{{ steps['s1']['stdout'].strip() | upper }}", {"s1"}),
        ("{% set step = steps.s0 %}{{ step.stdout }}", {"s0"}),
        ("{{ steps['s' ~ 0].stdout }}", {"s0", "s1"}),
        ("{{ steps.s0.status }} steps.s0.stdout {# steps.s1.stdout #}", set()),
    ],
)
def test_the_outputs_that_a_step_or_the_oracle_reads(tmp_path, template, read):
    last = TRUE | {"description": "Not {{ steps.s1.stdout }}, nor NYX_PREV_OUTPUT"}
    steps = target(tmp_path, chain(TRUE, TRUE, last | {"env": {"A": template}})).steps
    assert [step.reads_output_of for step in steps] == [set(), set(), read]
    steps = target(tmp_path, chain(TRUE, TRUE, last, oracle={"output_contains": template})).steps
    assert steps[-1].reads_output_of - {"s2"} == read


def test_a_service_is_named_by_templates_alone_and_in_a_used_harness_too(tmp_path):
    write(tmp_path, {"shop/README": ""})
    used = "apiVersion: nyx-orch/v1\nkind: Harness\nname: used\noracle: {exit_code: 1}\ncontrol: a\n"
    used += "harness: {lang: sh, invoke: echo @PAYLOAD}  # services.shop-old\n"
    save(tmp_path, used + "payload: {template: '{{ services.shop-web.url }}'}", "used.yaml")
    spec = chain(
        {"uses": "used.yaml", "description": "{{ services.shop-older.url }}"},
        {"run": "echo services.shop-db", "env": {"A": "{{ services['shop-api'].port }}"}},
        environment={"repos": {"shop": "shop"}},
    )
    assert set(target(tmp_path, spec).named_services) == {"shop-web", "shop-api"}
