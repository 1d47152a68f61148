"""Which images a build starts from. Nothing is built."""

import pytest

from nyx_orch.env_builder.compose.builds import Build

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
    assert Build(plan(repo(COMPOSE, {"Dockerfile": dockerfile})), "shop-web").needs == needs
