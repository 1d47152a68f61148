"""The docker backend's entry. Most runs name no image, and must not pay for importing the rest."""

from nyx_orch.backends.contract import Backend, Needs
from nyx_orch.backends.errors import BackendUnavailable


def open_backend(needs: Needs) -> Backend:
    if needs.image is None:
        raise BackendUnavailable("no image is named", "name one with `sandbox.image` or --image")
    from nyx_orch.backends.docker.containers import open_containers

    return open_containers(needs.image, needs.allow_install)
