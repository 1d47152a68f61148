"""The guest's root: from packages, a container image or the user's own tree, with the agent laid in."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from nyx_orch.backends.agent import source_of
from nyx_orch.backends.host.folders import remove_tree
from nyx_orch.backends.view.unpack import make_folder, resolve, unpack
from nyx_orch.backends.vm.build import tools
from nyx_orch.backends.vm.build.apt import Apt
from nyx_orch.backends.vm.build.tools import BuildError
from nyx_orch.backends.vm.guest import AGENT_HOME, AGENT_MODULES, INIT, architecture, childs_identity

SEARCH_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# BusyBox fills in whichever everyday commands the others lack.
_PACKAGES = ("python3", "dash", "bash", "coreutils", "grep", "sed", "findutils", "busybox-static")

# The root is read-only, so a module that is not compiled now would be compiled again in every run.
_COMPILE = f"""\
import compileall, py_compile, re, sys, sysconfig
for folder in (sysconfig.get_path("stdlib"), sys.argv[1] + "{AGENT_HOME}"):
    compileall.compile_dir(
        folder, quiet=2, rx=re.compile("/(tests?|idlelib|lib2to3)/"), stripdir=sys.argv[1] or None,
        prependdir="/" if sys.argv[1] else None,
        invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH,
    )
"""

_INIT_SCRIPT = """\
#!{python} -IS
import sys
sys.path.append("{home}")
from nyx_orch.backends.vm.agent.main import main
main()
"""


def from_packages(apt: Apt, extra: Sequence[str], root: Path) -> str:
    """Fill `root`, and return the PATH on which its programs are found. So do the two below."""
    for name in ("bin", "sbin", "lib", "lib64"):
        make_folder(root, f"usr/{name}")
        (root / name).symlink_to(f"usr/{name}")
    apt.unpack_with_dependencies([*_PACKAGES, *extra], root)
    programs = root / "usr/bin"
    for applet in tools.run(programs / "busybox", "--list").split():
        if not os.path.lexists(programs / applet):
            (programs / applet).symlink_to("busybox")
    if not os.path.lexists(programs / "python"):
        (programs / "python").symlink_to("python3")
    _copy_agent(root)
    # The new root's own Python, on its own libraries: the host's may be another version.
    libraries = root / f"usr/lib/{architecture()}-linux-gnu"
    python = (next(libraries.glob("ld-linux-*")), "--library-path", libraries, resolve(root, "bin/python3"))
    tools.run(*python, "-S", "-c", _COMPILE, root, cwd=root, env={"PYTHONHOME": f"{root}/usr"})
    return SEARCH_PATH


def from_image(image: str, root: Path) -> str:
    engine = shutil.which("docker") or shutil.which("podman") or tools.find("docker", "for --image")
    confined = ("--network=none", "--user=0", "--entrypoint=python3")
    container = tools.run(engine, "create", *confined, "--", image, "-c", _COMPILE, "").strip()
    try:
        _copy_agent(root)
        tools.run(engine, "cp", f"{root}{AGENT_HOME}", f"{container}:{AGENT_HOME}")
        try:
            tools.run(engine, "start", "--attach", container)
        except BuildError as error:
            raise BuildError(
                f"the agent needs Python 3.9 or later, as python3, in {image}. {error}"
            ) from error
        with tools.output_of(engine, "export", container) as stream:
            unpack(stream, root)
        variables = json.loads(tools.run(engine, "inspect", "--format={{json .Config.Env}}", container))
    finally:
        tools.run(engine, "rm", "--force", "--volumes", container)
    return next((line[5:] for line in variables or () if line.startswith("PATH=")), SEARCH_PATH)


def from_tree(source: Path, root: Path) -> str:
    if source.is_dir():
        with tools.output_of(tools.find("tar", "for --root"), "-C", source, "-cf", "-", ".") as stream:
            unpack(stream, root)
    else:
        with source.open("rb") as stream:
            unpack(stream, root)
    _copy_agent(root)
    return SEARCH_PATH


def make_bootable(root: Path, search_path: str) -> None:
    candidates = (f"{folder}/python3" for folder in search_path.split(":") if folder.startswith("/"))
    python = next((path for path in candidates if resolve(root, path).is_file()), None)
    if python is None:
        raise BuildError(f"the agent needs Python 3.9 or later, and the root has no python3 in {search_path}")
    _write(root, INIT, _INIT_SCRIPT.format(python=python, home=AGENT_HOME), 0o755)
    for mount_point in ("dev", "proc", "sys", "run", "tmp", "nyx"):
        remove_tree(root / mount_point)
        make_folder(root, mount_point)
    _write(root, "/etc/hosts", "127.0.0.1 localhost sandbox\n::1 localhost\n")
    uid, gid = childs_identity()
    for path, line in (("/etc/passwd", f"{uid}:{gid}::/tmp:/bin/sh"), ("/etc/group", f"{gid}:")):
        known = resolve(root, path)
        lines = known.read_text("latin-1").splitlines() if known.is_file() else []
        _write(root, path, "\n".join([*lines, f"sandbox:x:{line}\n"]))


def _copy_agent(root: Path) -> None:
    remove_tree(Path(f"{root}{AGENT_HOME}"))
    for module in AGENT_MODULES:
        _write(root, f"{AGENT_HOME}/nyx_orch/backends/{module.replace('.', '/')}.py", source_of(module))


def _write(root: Path, path: str, text: str, mode: int = 0o644) -> None:
    folder, _, name = path.rpartition("/")
    file = make_folder(root, folder) / name
    remove_tree(file)
    file.write_text(text, "latin-1")
    file.chmod(mode)
