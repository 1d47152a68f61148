from nyx_orch.backends.contract import Backend, Needs
from nyx_orch.backends.errors import BackendUnavailable


def open_backend(needs: Needs) -> Backend:
    raise BackendUnavailable("no tier works on this host")
