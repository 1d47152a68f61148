"""A spec that could not test what it claims to is refused, with its place and a hint."""

import pytest

from support.specs import PLAIN, chain, errors, harness, save

WEB = {"services": {"web": {"command": ["serve"]}}}
GET = {"http": {"service": "web"}}
TRUE = {"run": "true"}

REFUSED = [
    (harness(orcale={"exit_code": 1}, oracle=None), "did you mean `oracle`"),
    (harness(control=None), "lacks `control`"),
    (harness(payload=[]), "empty"),
    (harness(matrix={"a": []}), "empty"),
    (harness(matrix={"a": [1, "1"]}), "twice"),
    (harness(timeout="3s"), "under `sandbox`"),
    (harness(sandbox={"timeout": "3 weeks"}), "500ms"),
    (harness(sandbox={"timeout": 0}), "zero"),
    (harness(sandbox={"timeout": "{{ canary }}"}), "new for each pass"),
    (harness(sandbox={"cwd": "../x"}), "not inside the view"),
    (harness(sandbox={"cwd": "nowhere"}), "no folder"),
    (harness(sandbox={"capture": ["/etc/passwd"]}), "not inside the view"),
    (harness(files={"a/../../x": "x"}), "not inside the view"),
    (harness(files={"a": "x", "a/b": "y"}), "is a file too"),
    (harness(workspace="nowhere"), "no folder"),
    (harness(expect="fixed"), "`baseline`"),
    (harness(accepted_until="2030-01-01"), "expect: confirmed"),
    (harness(expect="confirmed", accepted_until="2030-02-31"), "no such date"),
    (harness(oracle={}), "empty"),
    (harness(oracle={"any": []}), "empty"),
    (harness(oracle={"output_contains": ""}), "empty"),
    (harness(vars={"m": ""}, oracle={"output_contains": "{{ vars.m }}"}), "empty"),
    (harness(oracle={"output_contains": "{{ cannary }}"}), "did you mean `canary`"),
    (harness(oracle={"output_contains": "{{ env.HOME }}"}), "--env HOME"),
    (harness(oracle={"output_contains": "{{ canary"}), "not a valid template"),
    (harness(oracle={"output_contains": "{{ canary.__class__ }}"}), "unsafe"),
    (harness(vars={"a": 1}, oracle={"output_contains": "{{ vars.items }}"}), "not text"),
    (harness(oracle={"output_matches": "("}), "regular expression"),
    (harness(oracle={"json": {"path": "$.a", "equals": 1}}), "JMESPath"),
    (harness(oracle={"not": {"any": [{"http_status": 200}]}}), "could never hold"),
    (harness(oracle={"json": {"path": "lenght(@)", "equals": 1}}), "`lenght`"),
    (harness(oracle={"json": {"path": "@|[@,@][]", "equals": 1}}), "cannot use"),
    (harness(oracle={"json": {"path": f"a[{'9' * 5000}]", "equals": 1}}), "JMESPath"),
    (chain({"run": ["cat", "--in=$NYX_PAYLOAD_PATH"], "payload": "x"}), "never arrive"),
    (harness(oracle={"slower_than": "30s"}), "timeout"),
    (harness(oracle={"exit_code": 300}), "0 to 255"),
    (harness(oracle={"signal": "SIGSEGF"}), "SIGSEGV"),
    (harness(oracle={"exit_code": 1, "signal": 9}), "`any`"),
    (harness(oracle={"callback": True}), "nothing uses `callback_url`"),
    (harness(oracle={"log_contains": {"service": "web", "text": "x"}}), "no service"),
    (harness("echo @PAYLOAD", "sh", rejected_when={"raised": "X"}), "could never hold"),
    (harness("echo @PAYLOAD", "sh", payload={"hex": "00"}), "NUL"),
    (harness("print(1)  # @PAYLOAD"), "never arrive"),
    (harness("print('{{ payload }}')"), "never rendered"),
    (harness(code={"setup": "x = @PAYLOAD"}), "only be used in `invoke`"),
    (harness(code={"file": "spec.yaml"}), "exclude each other"),
    (harness(code={"requirements": ["six>=1"]}), "name==version"),
    (harness(code={"requirements": ["--index-url=x==1"]}), "name==version"),
    (harness(code={"requirements": ["a==1.tar.gz"]}), "name==version"),
    (harness(payload="{{ canary }}"), "{literal: ...}"),
    (harness(files={"a": "x {{- vars.a }}"}), "{template: ...}"),
    (harness(payload={"hex": "0g"}), "not valid hex"),
    (harness(payload={"base64": "a"}), "not valid base64"),
    (harness(payload={"repeat": "a"}), "times"),
    (harness(payload={"file": "nothing"}), "no file"),
    (harness(vars={"mode": 1}, baseline={"vars": {"mdoe": 2}}), "did you mean `mode`"),
    (
        harness(vars={"p": 1}, baseline={"vars": {"p": 2}}, payload={"template": "{{ vars.p }}"}),
        "alter `payload`",
    ),
    (
        harness(
            vars={"p": 1, "q": "{{ vars.p }}"},
            baseline={"vars": {"p": 2}},
            oracle={"exit_code": "{{ vars.q }}"},
        ),
        "alter `oracle`",
    ),
    (chain(), "empty"),
    (chain({}), "add one of"),
    (chain(TRUE | GET, environment=WEB), "exclude each other"),
    (chain(TRUE, TRUE | {"id": "s0"}), "its own id"),
    (chain(TRUE | {"payload": "x"}), "never arrive"),
    (chain({"run": ["echo", "@PAYLOAD"], "payload": "x"}), "never arrive"),
    (chain({"run": "echo @PAYLOAD"}), "has no `payload`"),
    (chain(TRUE | {"control": "x"}), "add `payload`"),
    (chain(TRUE | {"env": {"A": "{{ steps.s1.stdout }}"}}, TRUE), "`steps.s1` is not defined"),
    (chain(TRUE, TRUE | {"env": {"A": "{{ steps.s0.outputs.x }}"}}), "is not defined"),
    (chain(TRUE | {"outputs": {"a": {"header": "x"}}}), "could never hold"),
    (chain(TRUE | {"until": {"within": "1s"}}), "empty"),
    (chain(TRUE | {"repo": "x"}), "no repo"),
    (chain(TRUE | {"uses": "spec.yaml"}), "exclude"),
    (chain({"uses": "spec.yaml"}), "cannot use a Chain"),
    (
        chain({"run": "echo @PAYLOAD", "payload": "x"}, control_shows={"exit_code": 0}),
        "no step has a `control`",
    ),
    (
        chain(GET | {"payload": "x", "check": {"output_contains": "{{ payload }}"}}, environment=WEB),
        "never arrive",
    ),
    (chain({"http": {"service": "wbe"}}, environment=WEB), "web"),
    (chain({"http": {"service": "web", "path": "http://other/"}}, environment=WEB), "starts with `/`"),
    (chain({"http": {"service": "web", "headers": {"A": "x\r\nB: y"}}}, environment=WEB), "line break"),
    (chain({"http": {"service": "web", "json": {}, "form": {}}}, environment=WEB), "exclude each other"),
    (chain(GET, environment=WEB, oracle={"sink_probe": "x"}), "no view"),
    (chain(GET, environment=WEB, oracle={"exit_code": 0}), "could never hold"),
    (
        chain(TRUE, environment={"services": {"a-b": {"command": "x"}, "a_b": {"command": "x"}}}),
        "NYX_SERVICE_A_B",
    ),
    (
        chain(TRUE, environment={"services": {"a": {"command": "x", "depends_on": ["a"]}}}),
        "wait for each other",
    ),
]


@pytest.mark.parametrize(
    ("spec", "says"), REFUSED, ids=[f"{n}-{says}" for n, (_, says) in enumerate(REFUSED)]
)
def test_it_is_refused_once_and_with_a_place(tmp_path, spec, says):
    (problem,) = errors(tmp_path, spec)
    assert says in f"{problem.message} {problem.hint}"
    assert problem.place.line > 0


def test_an_error_shows_the_line_and_the_mend(tmp_path):
    (problem,) = errors(tmp_path, PLAIN.replace("output_contains", "output_contain"))
    assert str(problem).removeprefix(f"{tmp_path}/") == (
        "spec.yaml:9:10: error: unknown key `output_contain`\n"
        "    9 | oracle: {output_contain: bad}\n"
        "      |          ^\n"
        "      = did you mean `output_contains`?"
    )


def test_errors_of_every_kind_come_in_one_go(tmp_path):
    first = PLAIN.replace("print(@PAYLOAD)", "print(1)").replace("output_contains: bad", "http_status: 200")
    first += "sandbox: {timeout: soon, allow_read: [/var], env: {A: '{{ vars.a }}'}}\nreplya: 1\n"
    problems = errors(tmp_path, f"{first}---\n{PLAIN.replace('python', 'cobol')}")
    assert [problem.place.line for problem in problems] == [6, 9, 10, 10, 10, 11, 17]


def test_names_are_unique_within_a_run(tmp_path):
    (problem,) = errors(tmp_path, f"{PLAIN}---\n{PLAIN}")
    assert problem.place.line == 13


def test_an_error_in_a_used_harness_is_shown_in_its_own_file(tmp_path):
    save(tmp_path, PLAIN.replace("lang:", "lnag:"), "used.yaml")
    (problem,) = errors(tmp_path, chain({"uses": "used.yaml"}))
    assert (problem.place.file, problem.place.line) == ("used.yaml", 5)


def test_a_baseline_that_alters_the_request_is_refused(tmp_path):
    step = {"http": {"service": "web", "path": "/{{ payload }}{{ vars.p }}"}, "payload": "x"}
    spec = chain(step, environment=WEB, vars={"p": 1}, baseline={"vars": {"p": 2}})
    assert "alter `steps.0.http`" in errors(tmp_path, spec)[0].message
