"""Past a limit a spec is refused, soon and in bounded memory."""

import resource
import subprocess

import pytest

from support.command import NYX_ORCH
from support.specs import PLAIN, chain, harness, save

LAUGHS = "x-0: &a0 [x, x]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
DEEP_ALIASES = "x-0: &a0 x\n" + "".join(f"x-{n}: &a{n} {{not: *a{n - 1}}}\n" for n in range(1, 400))


def template(text):
    return harness(payload={"template": text})


TOO_MUCH = {
    "file": PLAIN + "#" * 5_000_000,
    "nesting": PLAIN + "x-a: " + "[" * 500_000,
    "nesting-by-alias": PLAIN + DEEP_ALIASES,
    "aliases": PLAIN + LAUGHS,
    "matrix": harness(matrix={name: list(range(100)) for name in "abcdef"}),
    "steps": chain(*[{"run": "true"}] * 1001),
    "payload": harness(payload={"repeat": "ab", "times": 10**11}),
    "payloads-together": harness(matrix={"a": list(range(999))}, payload={"repeat": "a", "times": 10**7}),
    "template-memory": template("{{ 'a'.ljust(10 ** 11) }}"),
    "template-output": template("{{ 'a' * 20000000 }}"),
    "template-power": template("{{ 9 ** (9 ** 9) }}"),
    "template-loops": template(
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}"
    ),
    "variables-doubling": harness(
        vars={"v0": "x" * 999} | {f"v{n}": f"{{{{ vars.v{n - 1} }}}}" * 9 for n in range(1, 20)}
    ),
    "code": harness("f(@PAYLOAD)" + "(/" + "[(/]" * 500_000, "node"),
    "regex": harness(oracle={"output_matches": "((a{1000}){1000}){1000}"}),
}


def bounded():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
    resource.setrlimit(resource.RLIMIT_CPU, (15, 15))


@pytest.mark.parametrize("name", TOO_MUCH)
def test_it_is_refused(tmp_path, name):
    argv = [NYX_ORCH, "apply", save(tmp_path, TOO_MUCH[name])]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, preexec_fn=bounded)
    assert done.returncode == 2
    assert "limit" in done.stderr
    assert len(done.stderr) < 2000
