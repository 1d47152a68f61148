"""Stopping a run that is under way."""

import threading

# How often a wait looks up, to sample the clock and to notice an interruption.
TICK = 0.05


class Cancelled(Exception):
    """The run is being stopped. Whatever was under way has no result."""


def stop_if_cancelled(cancel: threading.Event) -> None:
    if cancel.is_set():
        raise Cancelled
