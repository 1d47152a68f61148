"""Whatever is done to a valid spec, it loads or gets a located error."""

import copy
import shutil

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from nyx_orch.orchestrator.spec.problems import InvalidSpecs
from support.command import ROOT
from support.specs import chain, harness, load, save

EXAMPLES = [
    path.read_text()
    for path in sorted((ROOT / "specs").glob("*/*.yaml"))
    if "repos" not in str(path) and path.name != "login.yaml"
]
FULL = [
    harness(
        matrix={"a": [1]},
        tags=["a"],
        replay=1,
        finding={"cwe": ["CWE-1", 2], "references": ["x"], "location": "a:1"},
        payload=[{"hex": "00"}, {"repeat": "a", "times": 2}, {"file": "used.yaml"}],
        sandbox={
            "timeout": "1s",
            "memory": "1g",
            "capture": ["a"],
            "allow_read": ["."],
            "pids": 9,
            "cwd": ".",
        },
        code={"runtime": "/bin/sh", "requirements": ["a==1"], "teardown": ["x"]},
        oracle={"any": [{"not": {"signal": [9]}}, {"json": {"path": "a", "equals": [{}]}}], "raised": "A"},
        baseline={"git": {"a": "b"}},
        expect="confirmed",
        accepted_until="2030-01-01",
    ),
    chain(
        {"uses": "used.yaml", "repo": "r", "outputs": {"a": {"file": "x"}}},
        {"run": ["a"], "until": {"log_contains": {"service": "a", "text": "x"}, "within": 1}},
        {"browser": {"service": "a", "client": "c", "actions": [{"fill": "a", "with": 1}, {"wait": "b"}]}},
        {"http": {"service": "r-x", "port": 1, "query": {"a": [1]}, "multipart": {"f": {"content": "x"}}}},
        environment={
            "services": {"a": {"command": "x", "ready": {"log": "x"}, "depends_on": []}},
            "repos": {"r": {"path": ".", "ports": {"x": 1}, "ready": {"x": {"http": "/"}}, "env": {"A": 1}}},
        },
        oracle={"sink_probe": {"path": "a", "service": "a"}, "http_header": {"name": "a"}},
    ),
]
DOCUMENTS = [*FULL, *(document for text in EXAMPLES for document in yaml.safe_load_all(text))]
ODD = [
    None,
    True,
    0,
    -1,
    1.0,
    1.5,
    10**30,
    "",
    "x",
    "a\n",
    "\0",
    "/",
    "..",
    "~",
    "a" * 5000,
    "{{",
    "{{ vars }}",
]
ODD += [
    "{{ steps.s0.stdout }}",
    "@PAYLOAD",
    "Chain",
    "Harness",
    [],
    [[]],
    ["x"],
    [{}],
    {},
    {"x": {}},
    {"": ""},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mutations")
    shutil.copytree(ROOT / "specs/two-services", folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "specs/path-traversal", folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "specs/access-table", folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "specs/crash-files", folder, dirs_exist_ok=True)
    save(folder, harness(), "used.yaml")
    return folder


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


def loads_or_is_located(folder, spec):
    try:
        assert load(folder, spec).cases
    except InvalidSpecs as invalid:
        assert invalid.problems
        assert all(problem.place.line or "no spec" in problem.message for problem in invalid.problems), (
            invalid
        )


def test_the_originals_are_valid(folder):
    assert all(load(folder, document).cases for document in DOCUMENTS)


@settings(max_examples=600)
@given(st.randoms(use_true_random=False))
def test_changed_values_and_keys(folder, random):
    spec = copy.deepcopy(random.choice([*FULL, *FULL, *DOCUMENTS]))
    for _ in range(random.randint(1, 2)):
        node, key = random.choice(list(places(spec)))
        if (how := random.randrange(5)) == 0:
            del node[key]
        elif how == 1 and isinstance(node, dict):
            node[random.choice([str(other) for _, other in places(spec)])] = node.pop(key)
        else:
            node[key] = copy.deepcopy(random.choice(ODD))
    loads_or_is_located(folder, spec)


@settings(max_examples=300)
@given(
    st.sampled_from(EXAMPLES),
    st.floats(0, 1),
    st.integers(0, 9),
    st.text("\t\n :-{}[]\"'&*!|>%@#?,\0é", max_size=3),
)
def test_changed_text(folder, text, where, cut, inserted):
    at = int(where * len(text))
    loads_or_is_located(folder, text[:at] + inserted + text[at + cut :])
