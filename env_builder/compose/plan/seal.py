"""Take out of a compose document whatever would tie it to the host, or to another run."""

from nyx_orch.env_builder.compose.model import Json
from nyx_orch.env_builder.compose.policy import MTU_OPTION, TIME_ZONE_FILES

MAX_PROCESSES = 4096

_BRIDGE_OPTIONS = {
    # An internal network still reaches the engine's host at the bridge's address. So it gets none.
    "com.docker.network.bridge.inhibit_ipv4": "true",
    # Nor a link-local one, which no other option prevents: below 1280, Linux takes IPv6 off an interface.
    MTU_OPTION: "1279",
}

_DROPPED = (
    # Fixed names and addresses, which would collide.
    *("container_name", "hostname", "domainname", "mac_address", "ports"),
    # Compose has already applied these.
    *("env_file", "label_file", "profiles"),
    # The run decides these.
    *("attach", "develop", "pull_policy", "pull_refresh_after", "dns", "dns_search"),
)


def seal_service(service: Json, host_access: bool) -> list[str]:
    """Change the service in place. Returns a note for each change that it may notice."""
    notes = []
    joined = (service.get("networks") or {}).values()
    if any(how and how.keys() & {"ipv4_address", "ipv6_address"} for how in joined):
        notes.append("its fixed address is dropped; reach it by name")
    for key in ("storage_opt", "blkio_config"):
        if service.pop(key, None):
            notes.append(f"its {key} is dropped, since it depends on the disks of one host")
    for key, value in list(service.items()):
        if key in _DROPPED or key.startswith("x-") or value is None:
            del service[key]
    _drop_bare_keys(service, "environment")
    _drop_bare_keys(service.get("build", {}), "args")
    for hook in (*service.get("post_start", ()), *service.get("pre_stop", ())):
        _drop_bare_keys(hook, "environment")
    if "volumes" in service:
        service["volumes"] = [m for m in service["volumes"] if m.get("source") not in TIME_ZONE_FILES]

    # Labels speak to tools that watch the engine, such as a developer's own reverse proxy.
    labels = service.pop("labels", {})
    if host_access and labels:
        service["labels"] = {k: v for k, v in labels.items() if not k.startswith(("com.docker.", "nyx-orch"))}
    # Conditions and failure messages read the log.
    if service.get("logging", {}).get("driver", "none") in ("none", "json-file", "local"):
        service["logging"] = {"driver": "json-file", "options": {"max-size": "256m", "max-file": "1"}}

    _close_network(service)
    _limit_processes(service)
    return notes


def seal_network(network: Json) -> Json:
    sealed = throwaway(network)
    for key in ("ipam", "attachable", "enable_ipv4"):
        sealed.pop(key, None)
    if sealed.get("driver", "default") in ("default", "bridge"):
        sealed |= {"driver": "bridge", "driver_opts": sealed.get("driver_opts", {}) | _BRIDGE_OPTIONS}
    return sealed | {"internal": True, "enable_ipv6": False}


def throwaway(entry: Json) -> Json:
    """A volume, network, secret or config that is the run's own, whatever it was called before."""
    return {
        key: value
        for key, value in entry.items()
        if key not in ("name", "external", "labels") and not key.startswith("x-")
    }


def _drop_bare_keys(owner: Json, key: str) -> None:
    """A key without a value would be filled from the operator's environment at the start."""
    if isinstance(owner.get(key), dict):
        owner[key] = {name: value for name, value in owner[key].items() if value is not None}


def _close_network(service: Json) -> None:
    if service.get("network_mode") in ("bridge", "default"):
        del service["network_mode"]
    if "network_mode" not in service:
        # Some engines pass unknown names on to the host's resolver, even from an internal network.
        service["dns"] = ["127.0.0.1"]
    # Hand-made packets need no route, so they could address the host across the bridge.
    if not {"NET_RAW", "CAP_NET_RAW", "ALL"} & {name.upper() for name in service.get("cap_add", ())}:
        service["cap_drop"] = sorted({*service.get("cap_drop", ()), "NET_RAW"})


def _limit_processes(service: Json) -> None:
    # Compose insists that the two places agree.
    limits = service.get("deploy", {}).get("resources", {}).get("limits")
    asked = int(service.get("pids_limit") or (limits or {}).get("pids") or 0)
    service["pids_limit"] = asked if asked > 0 else MAX_PROCESSES
    if limits is not None:
        limits["pids"] = service["pids_limit"]
