"""What a build starts from, and what its builder is asked. Nothing is built."""

import os
import shutil

import pytest
import yaml

from nyx_orch.backends.docker.engine import find_engine
from nyx_orch.backends.values import replace
from nyx_orch.env_builder.compose.images.builds import ImageBuild
from nyx_orch.env_builder.contract import EnvironmentFailed
from support.command import write

COMPOSE = """
    services:
      base: {image: shop/base, build: base}
      web: {build: {context: ., args: {GIVEN: shop/base}}}
"""


@pytest.mark.parametrize(
    ("dockerfile", "needs"),
    [
        ("FROM shop/base", ["shop-base"]),
        ("\ufeffFROM shop/base\r\n", ["shop-base"]),
        ("FROM docker.io/shop/base:latest", ["shop-base"]),
        ("ARG GIVEN=other\nFROM $GIVEN", ["shop-base"]),
        ('ARG OWNER="shop"\nARG TAG\nFROM ${OWNER}/base:${TAG:-latest} AS one', ["shop-base"]),
        ("ARG TAG=1\nFROM shop/base:$TAG", []),
    ],
)
def test_a_siblings_tag_never_means_the_users_stale_image(plan, repo, dockerfile, needs):
    assert ImageBuild(plan(repo(COMPOSE, {"Dockerfile": dockerfile})), "shop-web").needs == needs


@pytest.fixture
def asked(plan, tmp_path):
    """Builds with a client that only notes what it is asked: the builder, and the build's definition."""

    def build(shop, ending="", **variables):
        write(tmp_path, {
            "docker": f"""
                #!/bin/sh
                [ "$1" = context ] && exec echo own
                echo "$BUILDX_BUILDER" > {tmp_path}/builder
                for file; do [ -f "$file" ] && cp "$file" {tmp_path}/asked.yaml; done
                {ending or "true"}
            """.lstrip("\n"),
        })  # fmt: skip
        (tmp_path / "docker").chmod(0o755)
        engine = replace(find_engine(), client=str(tmp_path / "docker")).with_environment(variables)
        it = ImageBuild(plan(shop), "shop-web")
        it.run(engine, "tag", dict.fromkeys(it.needs, "base:1"), {}, print)
        document = yaml.safe_load((tmp_path / "asked.yaml").read_text())
        return (tmp_path / "builder").read_text().strip(), document["services"]["image"]["build"]

    return build


def test_each_content_has_cache_mounts_of_its_own_wherever_it_lies(asked, repo, tmp_path):
    compose = "services: {web: {build: {context: ., args: {BUILDKIT_CACHE_MOUNT_NS: shared}}}}"
    shop = repo(compose, {"Dockerfile": "FROM scratch", "code": "new"})
    same, other = (replace(shop, path=shutil.copytree(shop.path, tmp_path / name)) for name in "ab")
    (other.path / "code").write_text("old")
    os.utime(other.path / "code", ns=(0, (shop.path / "code").stat().st_mtime_ns))
    first, second, third = (asked(each)[1]["args"]["BUILDKIT_CACHE_MOUNT_NS"] for each in (shop, same, other))
    assert first == second != third and "shared" not in (first, third)


def test_a_siblings_image_needs_the_engines_own_builder(asked, repo):
    alone = repo(COMPOSE, {"Dockerfile": "FROM scratch"})
    assert (asked(alone)[0], asked(alone, BUILDX_BUILDER="theirs")[0]) == ("own", "theirs")
    assert asked(repo(COMPOSE, {"Dockerfile": "FROM shop/base"}), BUILDX_BUILDER="theirs")[0] == "own"


def test_an_old_buildx_gets_a_way_round(asked, repo):
    refuse = "echo compose build requires buildx 0.17.0 or later >&2; exit 1"
    with pytest.raises(EnvironmentFailed, match="DOCKER_BUILDKIT=0"):
        asked(repo(COMPOSE, {"Dockerfile": "FROM scratch"}), refuse)
