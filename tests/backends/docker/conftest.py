import secrets

import pytest

from nyx_orch.backends.docker import ownership
from support import images


@pytest.fixture(scope="module")
def engine():
    return images.engine()


@pytest.fixture(scope="module")
def docker(engine):
    return lambda *arguments: engine.run("a test's call", arguments).stdout.decode().strip()


@pytest.fixture(scope="module")
def labels(engine):
    """What carries these is this module's, and goes when it ends."""
    own = ownership.labels() | {"nyx-orch.test": secrets.token_hex(8)}
    yield own
    ownership.remove_labelled(engine, own)
