import pytest
from hypothesis import given
from hypothesis import strategies as st

from nyx_orch.orchestrator.spec.templates import rendering
from nyx_orch.orchestrator.spec.templates.rendering import TemplateError, render
from support.specs import harness, load

NAMES = {
    "vars": {"a": "{{ 7*7 }}", "items": 3, "on": True, "no": None, "list": [1, "é"], "x-y": 1},
    "services": {"accounts-web": {"port": 1}, "a-2b": {"port": 2}},
    "payload": "\udcff <b>\n",
}


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ vars.a }}", "{{ 7*7 }}"),
        ("{{ vars.a | trim }}", "{{ 7*7 }}"),
        ("{{ vars.items + 1 }}", "4"),
        ("{{ vars.on and true }} {{ vars.no or none }}", "true null"),
        ("a\r\n{{ 1 + 1 }}\r{{ '\r\n' }}\n", "a\r\n2\r\r\n\n"),
        ("{{ services.accounts-web.port }}{{ services.a-2b.port }}", "12"),
        ("{{ payload | trim }}", "\udcff <b>"),
        ("{{ payload | b64encode }}", "/yA8Yj4K"),
        ("{{ payload | urlencode | urldecode }}{{ 'a+%2F' | urldecode }}", "\udcff <b>\na+/"),
        ("{{ ('abc' | sha256)[:16] }} {{ (true | sha256) == ('true' | sha256) }}", "ba7816bf8f01cfea true"),
        # From RFC 4231 and RFC 2202.
        ("{{ ('what do ya want for nothing?' | hmac('Jefe'))[:16] }}", "5bdcc146bf60754e"),
        ("{{ 'what do ya want for nothing?' | hmac('Jefe', 'md5', 'base64') }}", "dQx4PmqwtQPqqG4xCl23OA=="),
        ("{{ '' | sha256(encoding='base64url') }}", "47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU"),
        ("{{ vars.missing | default('x') }}", "x"),
        ("{{ ('{\"a\": [5]}' | fromjson).a[0] }}", "5"),
    ],
)
def test_rendering(template, text):
    assert render(template, NAMES) == text


@pytest.mark.parametrize(
    "template",
    [
        "{{ nope }}",
        "{{ [nope] }}",
        "{{ vars.nope | upper }}",
        "{{ nope ~ 'a' }}",
        "{% if nope %}{% endif %}",
        "{{ vars.nope | int }}",
    ],
)
def test_an_undefined_name_never_becomes_text(template):
    with pytest.raises(TemplateError, match="nope"):
        render(template, NAMES)


def test_a_hyphen_in_a_variable_gets_its_mend():
    with pytest.raises(TemplateError) as error:
        render("{{ vars.x-y }}", NAMES)
    assert error.value.hint == "write it as `vars['x-y']`"


@pytest.mark.parametrize(
    "template", ["{{ lipsum.__globals__ }}", "{{ vars.list.append(1) }}", "{% include '/etc/hostname' %}"]
)
def test_a_template_reaches_nothing_else(template):
    with pytest.raises(TemplateError):
        render(template, NAMES)


PIECES = [
    "{{ vars.a }}",
    "{{vars.items}}",
    "{{ vars.on }}",
    "{{ vars.list }}",
    "{{ payload }}",
    *"{}#% \r\né",
]


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_plain_lookups_come_out_as_jinja_gives_them(template):
    if (pieces := rendering._filled_in(template, NAMES)) is not None:
        assert "".join(pieces) == rendering._render_with_jinja(template, NAMES)


def test_vars_matrix_and_overrides(tmp_path):
    spec = harness(
        matrix={"n": [1, 2], "m": ["a"]},
        vars={"kept": "{{7*7}}", "given": "old", "built": "{{ vars.given }}-{{ matrix.n }}"},
        payload={"template": "{{ vars.kept }} {{ vars.built }}"},
    )
    cases = load(tmp_path, spec, variables={"given": "{{ canary }}"}).cases
    assert [case.subject.label for case in cases] == ["one[n=1, m=a]", "one[n=2, m=a]"]
    assert cases[1].current.steps[0].payloads[0].resolve({}).text == "{{7*7}} {{ canary }}-2"
