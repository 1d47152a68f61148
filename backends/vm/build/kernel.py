"""A distribution's kernel in the form that microVMs boot, and an initrd with the drivers that it needs."""

import lzma
import platform
import re
import stat
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path

from nyx_orch.backends.vm.agent.channel import CHANNEL_VARIABLE
from nyx_orch.backends.vm.build import tools
from nyx_orch.backends.vm.build.apt import Apt
from nyx_orch.backends.vm.build.tools import BuildError
from nyx_orch.backends.vm.guest import INIT, architecture

# Compression that Python cannot undo: its magic number, and the program that can.
_PROGRAMS = {b"\x02\x21\x4c\x18": "lz4", b"\x28\xb5\x2f\xfd": "zstd"}
_SIGNED = b"~Module signature appended~\n"

_DRIVERS = {
    "always": ("virtio_mmio", "virtio_blk", "ext4", "overlay"),
    "serial": ("virtio_console",),
    "vsock": ("vmw_vsock_virtio_transport",),
}

# NYX_INIT on the command line boots something else than the agent, to measure or to debug.
_INITRD_SCRIPT = """\
#!/busybox sh
set -e
for module in {always}; do /busybox insmod /$module; done
case ${variable} in
serial) for module in {serial}; do /busybox insmod /$module; done ;;
vsock) for module in {vsock}; do /busybox insmod /$module; done ;;
esac
/busybox mount -t devtmpfs dev /dev
/busybox mount -t ext4 -o ro /dev/vda /root
exec /busybox switch_root /root ${{NYX_INIT:-{init}}}
"""


def from_packages(apt: Apt, tree: Path) -> tuple[str, bytes, bytes]:
    """The release, the kernel and the initrd."""
    apt.unpack_alone([*_kernel_packages(apt), "busybox-static"], tree)
    image = next(tree.glob("boot/vmlinu[xz]-*"), None)
    busybox = next((path for path in tree.glob("**/bin/busybox") if path.is_file()), None)
    if image is None or busybox is None:
        raise BuildError("this distribution's packages hold no kernel where one is expected: use --kernel")
    return image.name.partition("-")[2], bootable(image, tree), _initrd(tree, busybox)


def bootable(image: Path, scratch: Path) -> bytes:
    """An ELF vmlinux on x86 and an Image on Arm: Firecracker takes no other, and they boot soonest."""
    data = image.read_bytes()
    if data[0x202:0x206] == b"HdrS" and len(data) > 0x250:
        offset, length = struct.unpack_from("<II", data, 0x248)
        start = (data[0x1F1] + 1) * 512 + offset
        # The last four bytes hold the size, and only gzip counts them as its own.
        data = data[start : start + length - (0 if data[start : start + 2] == b"\x1f\x8b" else 4)]
    data = _decompressed(data, scratch)
    if not (data.startswith(b"\x7fELF") if architecture() == "x86_64" else data[56:60] == b"ARM\x64"):
        raise BuildError(f"{image} is not a Linux kernel for {architecture()}")
    return data


def _kernel_packages(apt: Apt) -> list[str]:
    if platform.freedesktop_os_release().get("ID") == "debian":
        meta = "linux-image-cloud-" + ("amd64" if architecture() == "x86_64" else "arm64")
    else:
        meta = "linux-image-virtual"
    images = [name for name in apt.dependencies(meta) if re.match(r"linux-image-\d", name)][:1]
    parts = [name for image in images for name in apt.dependencies(image)]
    return images + [name for name in parts if re.match(r"linux-(modules|binary)-\d", name)]


def _decompressed(data: bytes, scratch: Path) -> bytes:
    try:
        if data.startswith(b"\x1f\x8b"):
            return zlib.decompress(data, wbits=31)
        if data.startswith(b"\xfd7zXZ"):
            return lzma.decompress(data)
    except (zlib.error, lzma.LZMAError) as error:
        raise BuildError(f"the kernel is damaged: {error}") from error
    if name := _PROGRAMS.get(data[:4]):
        program = tools.find(name, f"to unpack this kernel. Install the package {name}")
        (scratch / "packed").write_bytes(data)
        with tools.output_of(program, "-dc", scratch / "packed") as stream:
            return stream.read()
    return data


def _initrd(tree: Path, busybox: Path) -> bytes:
    shipped = {path.name.partition(".")[0].replace("-", "_"): path for path in tree.rglob("*.ko*")}
    modules: dict[str, bytes] = {}

    def load_order(names: Iterable[str]) -> list[str]:
        order = []
        # A driver that is not shipped as a module is built in.
        for name in (name for name in names if name in shipped):
            modules[name] = _unsigned(_decompressed(shipped[name].read_bytes(), tree))
            needs = re.search(rb"\0depends=([^\0]*)", modules[name])
            order += [*load_order(needs[1].decode().replace("-", "_").split(",") if needs else ()), name]
        return list(dict.fromkeys(order))

    always = load_order(_DRIVERS["always"])
    lists = {
        when: " ".join(name for name in load_order(names) if when == "always" or name not in always)
        for when, names in _DRIVERS.items()
    }
    script = _INITRD_SCRIPT.format(**lists, variable=CHANNEL_VARIABLE, init=INIT)
    return _cpio(("dev", "root"), {"init": script.encode(), "busybox": busybox.read_bytes(), **modules})


def _unsigned(module: bytes) -> bytes:
    """Checking a signature takes longer than loading the module, and proves nothing in our own initrd."""
    if not module.endswith(_SIGNED):
        return module
    trailer = len(module) - len(_SIGNED) - 12
    return module[: trailer - int.from_bytes(module[trailer + 8 : trailer + 12], "big")]


def _cpio(folders: Iterable[str], files: dict[str, bytes]) -> bytes:
    """The `newc` format, which is the one that the kernel reads."""
    entries = [(name, stat.S_IFDIR, b"") for name in folders]
    entries += [(name, stat.S_IFREG, content) for name, content in files.items()]
    archive = bytearray()
    for inode, (name, kind, content) in enumerate([*entries, ("TRAILER!!!", 0, b"")], 1):
        fields = (inode, kind | 0o755, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0)
        header = "070701" + "".join(f"{field:08x}" for field in fields) + name + "\0"
        for part in (header.encode(), content):
            archive += part + bytes(-len(part) % 4)
    return bytes(archive)
