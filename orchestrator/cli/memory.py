"""Spare the garbage collector work that cannot pay."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_objects() -> Iterator[None]:
    """For imports and loaded specs, which live to the end. It would walk them over and over."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
