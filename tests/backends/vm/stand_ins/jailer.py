"""Takes the jailer's arguments, and runs the program in the folder that the jailer would make its root."""

import argparse
import os
from pathlib import Path

parser = argparse.ArgumentParser()
for name in ("--id", "--exec-file", "--uid", "--gid", "--chroot-base-dir"):
    parser.add_argument(name, required=True)
parser.add_argument("rest", nargs="*")
given = parser.parse_args()

assert int(given.uid) and int(given.gid)
program = Path(given.exec_file).resolve()
os.chdir(Path(given.chroot_base_dir, program.name, given.id, "root"))
os.execv(program, [program, *given.rest])
