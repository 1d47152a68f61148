"""The docker backend's entry."""

from nyx_orch.backends.contract import Backend, Needs
from nyx_orch.backends.errors import BackendUnavailable


def open_backend(needs: Needs) -> Backend:
    raise BackendUnavailable("no image is named", "name one with `sandbox.image` or --image")
