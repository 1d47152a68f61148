"""The landlock tier opens three files of /proc for a sanitizer, and nothing else."""

import os

from support.backends import opened, run, sh

# As a sanitizer opens a file. The C library would leave the mode out.
READ = """
import ctypes, os, sys
for path in sys.argv[1:]:
    number = {"x86_64": 257, "aarch64": 56}[os.uname().machine]
    file = ctypes.CDLL(None).syscall(number, -100, path.encode(), 0, 0o660)
    print(file >= 0 and b"WORD=mine" in os.read(file, 1 << 16), file >= 0)
"""


def test_a_later_process_reads_its_own_variables_and_no_other_file(tmp_path):
    (secret := tmp_path / "secret").write_text("canary")
    (tree := tmp_path / "tree").mkdir()
    (tree / "read.py").write_text(READ)
    closed = (secret, f"/proc/{os.getpid()}/cmdline", f"/proc/self/../{os.getpid()}/cmdline")
    options = sh('WORD=mine python3 read.py "$@"; :', tree, "/proc/self/environ", "read.py", *closed)
    with opened("landlock") as backend:
        lines = run(backend, options).stdout.data.decode().splitlines()
    assert lines == ["True True", "True True", *["False False"] * 3]
