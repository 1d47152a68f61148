"""Fetch and unpack packages from the host's own apt sources. Nothing is installed, so any user can."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from nyx_orch.backends.view.unpack import unpack
from nyx_orch.backends.vm.build import tools
from nyx_orch.backends.vm.build.tools import BuildError

_PACKAGE_NAME = re.compile(r"[a-z0-9][a-z0-9+.-]+(=[A-Za-z0-9.+~:-]+)?")

# An empty status file makes apt fetch every dependency. The hooks would touch the host's own state.
_CONFIG = """\
Dir::State::status "/dev/null";
Dir::Cache "{folder}";
Debug::NoLocking "true";
APT::Install-Recommends "false";
APT::Sandbox::User "root";
Acquire::Languages "none";
Acquire::Retries "3";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear Acquire::IndexTargets::deb::DEP-11;
"""


def available() -> bool:
    return shutil.which("apt-get") is not None


class Apt:
    def __init__(self, folder: Path) -> None:
        for program in ("apt-get", "apt-cache", "dpkg-deb"):
            tools.find(program, "to build from packages. Without it, use --image or --root")
        self._folder = folder
        self._config = folder / "apt.conf"
        self._updated = False
        (folder / "archives" / "partial").mkdir(parents=True)
        self._config.write_text(_CONFIG.format(folder=folder))

    def unpack_with_dependencies(self, packages: Sequence[str], root: Path) -> None:
        for package in packages:
            if not _PACKAGE_NAME.fullmatch(package):
                raise BuildError(f"{package!r} is not the name of a package")
        self._call("apt-get", "install", "--download-only", "--yes", *packages)
        self._unpack_from(self._folder / "archives", root)

    def unpack_alone(self, packages: Sequence[str], root: Path) -> None:
        self._call("apt-get", "download", *packages)
        self._unpack_from(self._folder, root)

    def dependencies(self, package: str) -> list[str]:
        return re.findall(r"Depends: (\S+)", self._call("apt-cache", "depends", package))

    def _unpack_from(self, folder: Path, root: Path) -> None:
        for deb in sorted(folder.glob("*.deb")):
            with tools.output_of("dpkg-deb", "--fsys-tarfile", deb) as stream:
                unpack(stream, root)
            deb.unlink()

    def _call(self, program: str, *arguments: str) -> str:
        try:
            return self._run(program, *arguments)
        except BuildError:
            if self._updated:
                raise
        # The host's package lists may be stale or empty, and only root can refresh those.
        self._updated = True
        (self._folder / "lists" / "partial").mkdir(parents=True)
        with self._config.open("a") as config:
            config.write(f'Dir::State::lists "{self._folder}/lists";\n')
        self._run("apt-get", "update")
        return self._run(program, *arguments)

    def _run(self, program: str, *arguments: str) -> str:
        return tools.run(
            program, "-c", self._config, *arguments, cwd=self._folder, env=os.environ | {"LC_ALL": "C"}
        )
