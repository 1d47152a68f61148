"""Takes the jailer's arguments, and runs the program in the folder that the jailer would make its root."""

import argparse
import os
import sys
from pathlib import Path

parser = argparse.ArgumentParser()
for name in ("--id", "--exec-file", "--uid", "--gid", "--chroot-base-dir"):
    parser.add_argument(name, required=True)
parser.add_argument("rest", nargs="*")
given = parser.parse_args()

assert int(given.uid) and int(given.gid)
program = Path(given.exec_file).resolve()
os.chdir(Path(given.chroot_base_dir, program.name, given.id, "root"))
# The real one makes a /dev/kvm here, and runs a copy of the program.
if os.statvfs(".").f_flag & (os.ST_NODEV | os.ST_NOEXEC):
    sys.exit("Error creating KVM object: Permission denied")
os.execv(program, [program, *given.rest])
