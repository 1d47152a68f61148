"""A part of a suite never passes for the whole."""

import json

import pytest

from support.command import apply, nyx, write


def spec(name, payload="odd", **more):
    head = {"apiVersion": "nyx-orch/v1", "kind": "Harness", "name": name, "expect": "not_confirmed"}
    test = {"payload": payload, "control": "fine", "oracle": {"output_contains": "BUG"}}
    return json.dumps(head | {"harness": {"lang": "sh", "invoke": "echo @PAYLOAD"}} | test | more)


@pytest.fixture
def project(tmp_path):
    files = {"web/good.yaml": spec("good", tags=["web"]), "auth/bad.yaml": spec("bad", "BUG", tags=["auth"])}
    write(tmp_path / "project", files | {"moved/notes.yaml": "# Not of the kind: Chain\nno: spec"})
    return tmp_path / "project"


@pytest.mark.parametrize("command", ["apply", "plan"])
@pytest.mark.parametrize(
    ("words", "message"),
    [
        (". --tag web --tag atuh", "fits --tag atuh; did you mean `auth`?"),
        (". --name good --name worse*", "fits --name worse*"),
        ("web moved", "moved: error: no spec was found"),
    ],
)
def test_every_value_and_path_must_match(project, command, words, message):
    done = nyx(command, *words.split(), cwd=project)
    assert done.returncode == 2
    assert message in done.stderr


def test_a_comment_hides_no_spec(project):
    (project / "moved/old-mac.yaml").write_bytes(b"# a note\r" + spec("other", "BUG").encode())
    assert apply("moved", cwd=project)[0] == 1


def test_paths_may_overlap(project):
    assert len(apply("web/good.yaml", ".", "web", cwd=project)[1]) == 2


def test_a_linked_folder_is_searched_once(project):
    (project / "web/more").symlink_to("../auth")
    (project / "auth/back").symlink_to("../web")
    code, results = apply("web", cwd=project)
    assert (code, [each["path"] for each in results]) == (1, ["web/good.yaml", "web/more/bad.yaml"])
    assert [each["path"] for each in apply(".", cwd=project)[1]] == ["auth/bad.yaml", "web/good.yaml"]


def test_a_linked_folder_outside_needs_permission_if_it_may_hold_specs(project, tmp_path):
    write(tmp_path, {"outside/data.csv": ""})
    (project / "web/more").symlink_to(tmp_path / "outside")
    assert nyx("validate", "web", cwd=project).returncode == 0
    write(tmp_path, {"outside/deep/other.yaml": spec("other", "BUG")})
    done = nyx("apply", "web", cwd=project)
    assert (done.returncode, f"--allow-path {tmp_path / 'outside'}" in done.stderr) == (2, True)
    assert apply("web", "--allow-path", tmp_path / "outside", cwd=project)[0] == 1


def test_each_part_has_a_sarif_category_of_its_own(project):
    def category(words):
        run = json.loads(nyx(*words.split(), "--sarif=-", cwd=project).stdout)["runs"][0]
        return run.get("automationDetails", {}).get("id", "").rpartition("/")[0]

    assert category("apply .") == ""
    write(project, {"shown.json": nyx("show", "good", "--format=json", cwd=project).stdout})
    parts = [
        "apply . --tag web --tag auth",
        "apply . --tag web",
        "apply web --tag web",
        "apply . --shard 1/2",
        "apply . --tag web --shard 1/2 --json 1.json",
        "apply . --tag web --shard 2/2 --json 2.json",
        "report shown.json",
    ]
    categories = list(map(category, parts))
    assert len(set(categories) - {""}) == len(parts)
    assert category("apply ./ --tag auth --tag web") == categories[0]
    assert category("report 1.json 2.json") == categories[1]
