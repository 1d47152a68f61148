"""Unpack what is compressed, within a size, whether or not a header declares it."""

import io
import zlib
from collections.abc import Iterator
from importlib import import_module

from nyx_orch.backends.contract import Output
from nyx_orch.backends.values import lazy_pattern, replace
from nyx_orch.orchestrator.spec import limits

_SIGNATURE = lazy_pattern(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<zlib>\x78[\x01\x5e\x9c\xda])|(?P<bz2>BZh[1-9]1AY&SY)|(?P<lzma>\xfd7zXZ\0)"
    rb"|(?P<zip>PK\x03\x04)|(?P<zstd>\x28\xb5\x2f\xfd)|(?P<lz4>\x04\x22\x4d\x18)"
)
_MOST_LAYERS = 4
_MOST_MEMBERS = 1000


def inflated(packed: Output, most: int, complaint: str, may_go_on: bool = False) -> Output:
    """gzip, or deflate with or without its wrapper: servers mix them up. Several streams may follow on."""
    data, rest = bytearray(), packed.data
    is_wrapped = rest.startswith(b"\x1f\x8b") or (rest[0] & 0x0F == 8 and int.from_bytes(rest[:2]) % 31 == 0)
    # Each stream costs a copy of the rest, so their number is bounded.
    for _ in range(_MOST_MEMBERS):
        unpacker = zlib.decompressobj(zlib.MAX_WBITS | 32 if is_wrapped else -zlib.MAX_WBITS)
        try:
            data += unpacker.decompress(rest, most + 1 - len(data))
        except zlib.error:
            break
        if len(data) > most:
            return replace(packed, data=bytes(data[:most]), truncated=True)
        if not (unpacker.eof or may_go_on):
            break
        if not (rest := unpacker.unused_data):
            return replace(packed, data=bytes(data))
    # What is left may be plain text, so it can still be searched.
    return replace(packed, data=bytes(data + rest)[:most], unreadable=complaint)


def contents(output: Output) -> Iterator[Output]:
    """The output, then each layer or member inside it, where its first bytes show that it is packed."""
    waiting, left = [(output, 0)], limits.UNPACKED_BYTES
    while waiting:
        each, depth = waiting.pop()
        yield each
        if not (kind := (found := _SIGNATURE.match(each.data)) and found.lastgroup):
            continue
        complaint = f"the output is packed with {kind}, and not all of it could be unpacked"
        try:
            if depth == _MOST_LAYERS or len(waiting) > _MOST_MEMBERS or not left:
                raise ValueError
            for inner in _members(kind, each.data, left, complaint):
                left -= len(inner.data)
                waiting.append((inner, depth + 1))
        except Exception:
            yield Output(unreadable=complaint)


def _members(kind: str, data: bytes, most: int, complaint: str) -> Iterator[Output]:
    if kind in ("gzip", "zlib"):
        inner = inflated(Output(data), most, complaint)
        # Text may start like zlib, as `x^2` does.
        if not (inner.unreadable and data.startswith(b"x^")):
            yield inner
        return
    if kind in ("bz2", "lzma"):
        files = [import_module(kind).open(io.BytesIO(data))]
    elif kind == "zip":
        import zipfile

        archive = zipfile.ZipFile(io.BytesIO(data))
        # `zipfile` unpacks its other methods without a bound.
        if len(archive.filelist) > _MOST_MEMBERS or any(
            each.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for each in archive.filelist
        ):
            raise ValueError
        files = list(map(archive.open, archive.filelist))
    else:
        raise ValueError
    for file in files:
        read = file.read(most + 1)
        yield Output(read[:most], truncated=len(read) > most)
        most -= min(most, len(read))
