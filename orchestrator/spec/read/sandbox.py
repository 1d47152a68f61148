"""The `sandbox` key, held to what the operator has granted."""

import os
from pathlib import Path

from nyx_orch.backends.contract import DEFAULT_MAX_OUTPUT, DEFAULT_TIMEOUT
from nyx_orch.backends.errors import MissingGrant
from nyx_orch.orchestrator.spec import limits
from nyx_orch.orchestrator.spec.fields.field import Field
from nyx_orch.orchestrator.spec.fields.values import read_memory
from nyx_orch.orchestrator.spec.model import SandboxSettings


def read_sandbox(spec: Field) -> SandboxSettings:
    timeout = min(DEFAULT_TIMEOUT, spec.reading.permissions.max_timeout)
    return spec.get("sandbox", lambda field: _read(field, timeout), SandboxSettings(timeout=timeout))


def _read(field: Field, default_timeout: float) -> SandboxSettings:
    backend = field.get("backend", Field.as_typed, "auto")
    return SandboxSettings(
        backend=None if backend == "auto" else backend,
        image=field.get("image", Field.fixed_text, None),
        timeout=field.get("timeout", Field.duration, default_timeout),
        cwd=field.get("cwd", _read_cwd, "."),
        allow_read=field.get("allow_read", lambda paths: paths.each(Field.host_path), ()),
        allow_write=field.get("allow_write", lambda paths: paths.each(_read_writable), ()),
        allow_loopback=field.get("allow_loopback", lambda ports: ports.each(_read_loopback_port), ()),
        max_output=field.get("max_output", lambda size: size.size(limits.OUTPUT_BYTES), DEFAULT_MAX_OUTPUT),
        memory=field.get("memory", read_memory, None),
        pids=field.get("pids", lambda count: count.integer(1, limits.PIDS), None),
        open_files=field.get("open_files", lambda count: count.integer(8, limits.OPEN_FILES), None),
        disk=field.get("disk", lambda size: size.size(limits.DISK_BYTES), None),
        capture=field.get(
            "capture", lambda paths: paths.each(lambda path: path.inside_view(path.fixed_text())), ()
        ),
    )


def _read_cwd(field: Field) -> str:
    text = field.fixed_text()
    return "." if text in (".", "./") else field.inside_view(text)


def _read_writable(field: Field) -> Path:
    path = Path(os.path.realpath(field.located("grant")))
    if not field.reading.permissions.may_write(path):
        grant = MissingGrant("--allow-write", str(path))
        field.refuse(f"a spec may not write to {path}", f"to permit it, pass {grant}", grant)
    return path


def _read_loopback_port(field: Field) -> int:
    if (port := field.port()) not in field.reading.permissions.loopback_ports:
        grant = MissingGrant("--allow-loopback", str(port))
        field.refuse(f"a spec may not reach the host's port {port}", f"to permit it, pass {grant}", grant)
    return port
