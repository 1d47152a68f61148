"""The built guest: where it is kept, and what its manifest says."""

import hashlib
import json
import os
import platform
from dataclasses import asdict, dataclass
from pathlib import Path

from nyx_orch.backends.agent import STEP_MODULES, source_of
from nyx_orch.backends.errors import BackendUnavailable
from nyx_orch.backends.host.folders import cache_root

KERNEL = "vmlinux"
INITRD = "initrd.cpio"
ROOT = "root.img"
MANIFEST = "guest.json"

AGENT_MODULES = (*STEP_MODULES, *(f"vm.agent.{name}" for name in ("channel", "linux", "filesystem", "main")))
# In the root image: the folder that holds the agent's package, and the script that starts it.
AGENT_HOME = "/.nyx-orch"
INIT = f"{AGENT_HOME}/init"

BUILD = "run `nyx-orch vm build`"


@dataclass(frozen=True, kw_only=True)
class Guest:
    folder: Path
    source: str
    built: str
    architecture: str
    # Empty if it has none, and then only libkrun, which brings its own, can boot it.
    kernel: str
    search_path: str
    agent: str
    # The SHA-256 of each file.
    files: dict[str, str]

    def require_kernel(self) -> None:
        if KERNEL not in self.files:
            raise BackendUnavailable("the guest has no kernel", "run `nyx-orch vm build --kernel FILE`")

    @property
    def initrd(self) -> Path | None:
        return self.folder / INITRD if INITRD in self.files else None

    def damage(self) -> list[str]:
        """A phrase for each file that is not as it was built. This reads them all."""
        found = []
        for name, digest in self.files.items():
            try:
                if file_digest(self.folder / name) != digest:
                    found.append(f"{self.folder / name} is damaged")
            except OSError as error:
                found.append(f"{self.folder / name} cannot be read ({error.strerror})")
        return found

    def manifest(self) -> str:
        return json.dumps({key: value for key, value in asdict(self).items() if key != "folder"}, indent=2)


def guest_folder() -> Path:
    chosen = os.environ.get("NYX_ORCH_GUEST")
    return Path(chosen).resolve() if chosen else cache_root() / "vm" / "guest"


def find_guest(folder: Path | None = None) -> Guest:
    folder = folder or guest_folder()
    try:
        guest = Guest(folder=folder, **json.loads((folder / MANIFEST).read_bytes()))
        if not isinstance(guest.files, dict) or ROOT not in guest.files:
            raise ValueError("no root image")
    except (FileNotFoundError, NotADirectoryError):
        raise BackendUnavailable("no guest is built", BUILD) from None
    except (OSError, ValueError, TypeError) as error:
        raise BackendUnavailable(f"{folder / MANIFEST} cannot be read", BUILD) from error
    if guest.agent != agent_digest():
        raise BackendUnavailable("the guest was built by another version of nyx-orch", BUILD)
    if guest.architecture != architecture():
        raise BackendUnavailable(f"the guest was built for {guest.architecture}", BUILD)
    return guest


def childs_identity() -> tuple[int, int]:
    """The uid and gid that own the data disk's files. Never root, who could speak for the agent."""
    return (os.getuid(), os.getgid()) if os.getuid() else (1000, 1000)


def architecture() -> str:
    machine = platform.machine().lower()
    return {"arm64": "aarch64", "amd64": "x86_64"}.get(machine, machine)


def agent_digest() -> str:
    return hashlib.sha256("".join(map(source_of, AGENT_MODULES)).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
