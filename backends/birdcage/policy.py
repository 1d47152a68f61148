"""What every birdcage child may read and use, on any platform and tier."""

import glob
import os

from nyx_orch.backends.contract import (
    Lane,
    RunOptions,
)
from nyx_orch.backends.errors import ConfigError
from nyx_orch.backends.host.runtimes import SYSTEM_FOLDERS

DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")

# Never all of /etc: root could read its password hashes and private keys.
_SETTINGS = """
    ld.so.cache ld.so.conf ld.so.conf.d ld.so.preload ld-musl-* passwd group nsswitch.conf
    hosts host.conf gai.conf services protocols localtime timezone locale.alias os-release
    debian_version mime.types apache2/mime.types httpd/mime.types httpd/conf/mime.types magic
    ssl/certs ssl/cert.pem ssl/openssl.cnf pki/tls/certs pki/tls/openssl.cnf pki/ca-trust
    ca-certificates crypto-policies python3* perl fonts terminfo
    java-*/*.* java-*/security java-*/jfr
"""
# Runtimes size their thread pools and heaps by these.
_MACHINE_FACTS = """
    /proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg /proc/uptime /proc/version /proc/filesystems
    /proc/sys/vm/overcommit_memory /proc/sys/net/core/somaxconn
    /sys/devices/system/cpu /sys/kernel/mm/transparent_hugepage
"""


def system_paths() -> list[str]:
    paths = [*map(str, SYSTEM_FOLDERS), *_MACHINE_FACTS.split()]
    for name in _SETTINGS.split():
        paths += glob.glob(f"/etc/{name}")
    return list(dict.fromkeys(os.path.realpath(path) for path in paths if os.path.exists(path)))


def reachable_ports(options: RunOptions) -> list[int]:
    if options.allow_loopback and options.lane is Lane.FAST:
        raise ConfigError(
            "birdcage does not open the host's loopback to a Harness: "
            "write it as a Chain of one step to use allow_loopback"
        )
    return sorted({*options.allow_loopback, *options.reach_ports} - {*options.listen_ports})
