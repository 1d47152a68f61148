import secrets

from nyx_orch.backends.docker import ownership
from nyx_orch.backends.docker.engine import EngineError
from support.images import shell_image


def create_one_of_each(engine, docker, labels):
    name = f"nyx-test-{secrets.token_hex(6)}"
    flags = ownership.label_flags(labels)
    docker("network", "create", "--internal", *flags, name)
    docker("volume", "create", *flags, name)
    changes = [f"--change=LABEL {key}={value}" for key, value in labels.items()]
    engine.run("making an empty image", ["import", *changes, "-", name], stdin=bytes(1024))
    attached = [f"--network={name}", f"--volume={name}:/data"]
    docker("run", "--detach", f"--name={name}", *attached, *flags, shell_image(), "sleep", "300")
    return name


def kinds_left(docker, name):
    left = set()
    for kind in ("container", "network", "volume", "image"):
        try:
            docker(kind, "inspect", name)
        except EngineError:
            continue
        left.add(kind)
    return left


def test_a_sweep_takes_all_of_a_dead_run_and_nothing_of_a_live_one(
    engine, docker, labels, tmp_path, monkeypatch
):
    # A host of its own, so that a sweep by another test cannot get there first.
    host = secrets.token_hex(8)
    monkeypatch.setattr(ownership, "_host", lambda: host)
    (tmp_path / "owner.lock").touch()
    try:
        dead = create_one_of_each(engine, docker, ownership.labels(tmp_path))
        live = create_one_of_each(engine, docker, ownership.labels())
        assert ownership.sweep_dead(engine) == [
            f"container {dead}",
            f"network {dead}",
            f"volume {dead}",
            f"image {dead}:latest",
        ]
        assert kinds_left(docker, dead) == set()
        assert kinds_left(docker, live) == {"container", "network", "volume", "image"}
    finally:
        ownership.remove_labelled(engine, {})
    assert kinds_left(docker, live) == set()


def test_a_sweep_leaves_what_another_user_or_host_made(engine, docker, tmp_path, monkeypatch):
    host = secrets.token_hex(8)
    monkeypatch.setattr(ownership, "_host", lambda: host)
    dead = ownership.labels(tmp_path / "gone")
    others = [dead | {ownership.USER: "4242"}, dead | {ownership.HOST: "elsewhere"}, {}]
    volumes = [docker("volume", "create", *ownership.label_flags(other)) for other in others]
    try:
        assert ownership.sweep_dead(engine) == []
    finally:
        assert docker("volume", "rm", *volumes).split() == volumes
