import pytest

from nyx_orch.backends.contract import Needs, Strength
from nyx_orch.orchestrator.cluster.messages import Terms
from nyx_orch.orchestrator.permissions import Permissions
from nyx_orch.orchestrator.spec.read.cases import Overrides


@pytest.fixture
def terms(tmp_path):
    def granting(**granted):
        permissions = Permissions(current_folder=tmp_path, **granted)
        needs = Needs(allow_open_network=permissions.open_network)
        return Terms(
            permissions=permissions, overrides=Overrides(), needs=needs, minimum=Strength.NONE, pinned=None
        )

    return granting
