"""What of the host is on the disk that a guest is given. Nothing here boots."""

import os

import pytest

from nyx_orch.backends.contract import MIB, RunOptions
from nyx_orch.backends.vm import job
from support.command import write

FILES = {
    ".git/config": "secret of the checkout",
    ".env": "secret at the top",
    "app/.env.local": "secret further down",
    "app/.env.example": "an example for all",
}
PRIVATE = (".git", ".env", "app/.env.local")


@pytest.fixture
def project(tmp_path):
    write(tmp_path / "project", FILES)
    return (tmp_path / "project").resolve()


@pytest.fixture
def prepare(paper_guest, workspace, project, tmp_path):
    """Return every byte of the disk, freed blocks included, and the refusals."""

    def make_disk(workspace=workspace, **options):
        withheld = tuple(project / name for name in PRIVATE)
        options = RunOptions(argv=("true",), workspace=workspace, disk=MIB, withheld=withheld, **options)
        _, refusals = job.prepare(options, paper_guest, tmp_path / "disk")
        return (tmp_path / "disk").read_bytes(), refusals

    return make_disk


def test_private_files_of_the_workspace_are_not_on_the_disk(prepare, project):
    disk, _ = prepare(workspace=project, hide=PRIVATE)
    assert b"an example for all" in disk and b"secret " not in disk


@pytest.mark.parametrize("name", ["project", "link", "link/app"])
def test_private_files_of_a_granted_folder_are_not_on_the_disk(prepare, project, tmp_path, name):
    (tmp_path / "link").symlink_to(project)
    (project / "app/settings").symlink_to("../.env")
    disk, refusals = prepare(allow_read=(tmp_path / name,))
    assert b"an example for all" in disk and b"secret " not in disk and not refusals


@pytest.mark.parametrize("target", [".env", ".git", ".git/config"])
def test_a_granted_link_to_a_private_file_is_refused(prepare, project, target):
    (project / "link").symlink_to(target)
    disk, [refusal] = prepare(allow_read=(project, project / "link"))
    assert b"secret " not in disk and "--allow-path" in refusal


def test_a_large_history_does_not_count_towards_a_grants_size(prepare, project):
    os.truncate(project / ".git/config", 3000 * MIB)
    disk, refusals = prepare(allow_read=(project,))
    assert b"an example for all" in disk and not refusals


def test_a_folder_that_may_be_written_is_refused_so_no_setuid_file_can_be_left(prepare, project):
    disk, [refusal] = prepare(allow_write=(project,))
    assert refusal.startswith(f"{project} cannot be written") and b"an example for all" not in disk
