import pytest

from nyx_orch.env_builder.compose.load import detect
from support.command import write


@pytest.mark.parametrize(
    ("present", "found"),
    [
        (["docker-compose.yaml", "docker-compose.yml"], ["docker-compose.yml"]),
        (["docker-compose.yml", "compose.yml", "compose.yaml"], ["compose.yaml"]),
        (["a/b/compose.yaml", "z/docker-compose.yml"], ["z/docker-compose.yml"]),
        (["b/compose.yaml", "a/compose.yml"], ["a/compose.yml", "b/compose.yaml"]),
        (["a/b/c/compose.yaml"], ["a/b/c/compose.yaml"]),
        (["a/b/c/d/compose.yaml"], []),
        ([".devcontainer/compose.yaml", "node_modules/x/compose.yaml", "vendor/compose.yaml"], []),
        (["compose.prod.yaml", "compose.override.yaml", "compose.yaml/notes"], []),
    ],
)
def test_candidates(tmp_path, present, found):
    write(tmp_path, dict.fromkeys(present, ""))
    assert detect.candidates(tmp_path) == [tmp_path / name for name in found]


def test_a_linked_folder_is_not_entered(tmp_path):
    write(tmp_path, {"other/compose.yaml": "", "repo/README": ""})
    (tmp_path / "repo/link").symlink_to(tmp_path / "other")
    assert detect.candidates(tmp_path / "repo") == []


def test_the_override_file_comes_second(tmp_path):
    write(tmp_path, {"compose.yaml": "", "docker-compose.override.yml": ""})
    main = tmp_path / "compose.yaml"
    assert detect.with_override(main) == [main, tmp_path / "docker-compose.override.yml"]
