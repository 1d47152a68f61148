"""`unique`, and filters that are given a name which is not there."""

import re

import pytest

from support.specs import chain, errors, harness, run_table

SERVER = ["python3", "-m", "http.server", "--bind", "127.0.0.1", "$PORT"]
SAY = {
    "run": ["echo", "{{ unique }}", "{{ canary }}", "{{ payload }}"],
    "payload": ["a", "b"],
    "control": "c",
}


def served(reuse, **files):
    fixtures = {name: {"template": text} for name, text in files.items()}
    return {"environment": {"services": {"web": {"command": SERVER}}, "reuse": reuse}, "files": fixtures}


def test_it_is_new_for_each_pass_and_the_same_within_one(tmp_path):
    fetch = {"http": {"service": "web", "path": "/word"}, "check": {"output_contains": "{{ unique }}"}}
    table = {
        "fresh": (3, chain(fetch, SAY, **served(False, word="{{ unique }}"))),
        "reused": (1, chain(SAY, **served(True, word="{{ canary }}"))),
    }
    for name, result in run_table(tmp_path, table).items():
        said = [run["steps"][-1]["output"]["text"].split() for run in result["runs"]]
        words, canaries, _ = map(set, zip(*said, strict=True))
        assert (result["verdict"], len(words), len(canaries)) == ("not_confirmed", 3, table[name][0])
        assert all(re.fullmatch("[a-z][a-z0-9]{11}", word) and word not in canary for word, canary, _ in said)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (chain(SAY, **served(True, word="{{ unique }}")), "would keep the `unique` of the first"),
        (harness(payload="u{{ unique }}"), "never rendered"),
        (harness(payload={"template": "{{ vars.lost | sha256 }}"}), "`vars.lost` is not defined"),
        (harness(payload={"template": "{{ 'a' | hmac(vars.lost) }}"}), "`vars.lost` is not defined"),
        (harness(payload={"template": "{{ vars.lost | urldecode }}"}), "`vars.lost` is not defined"),
        (harness(payload={"template": "{{ 'a' | hmac('k', encoding='b64') }}"}), "cannot be `b64`"),
    ],
)
def test_what_would_disarm_a_payload_is_refused(tmp_path, spec, message):
    (problem,) = errors(tmp_path, spec)
    assert message in problem.message
