"""Become the docker client, with our environment and deadline: `client_wrapper.py FOLDER CLIENT ARGS...`.

python-on-whales can set neither an environment nor a deadline, but it can call a wrapper. The client
and its plugins die once nobody holds the FIFO `FOLDER/lifeline` open: at the deadline, on a cancel, or
because the orchestrator itself was killed.
"""

import marshal
import os
import sys

_SIGKILL = 9  # Importing `signal` would double this script's start-up time.


def main(folder: str, *argv: str) -> None:
    with open(f"{folder}/environment", "rb") as file:
        environment = marshal.load(file)
    lifeline = os.open(f"{folder}/lifeline", os.O_RDONLY | os.O_NONBLOCK)
    os.set_blocking(lifeline, True)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.setsid()
    if os.fork() == 0:
        os.closerange(0, 3)
        os.read(lifeline, 1)
        os.killpg(0, _SIGKILL)
    os.execve(argv[0], argv, environment)


if __name__ == "__main__":
    main(*sys.argv[1:])
