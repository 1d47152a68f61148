"""Ctrl-C, SIGTERM and a closed terminal: stop, clean up, and exit with 128 plus the signal."""

import signal
import sys
import threading
from typing import Self

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupts:
    """The first signal sets `cancel` and unwinds the main thread. Later ones never cut the cleaning short."""

    def __init__(self, cancel: threading.Event | None = None) -> None:
        self.cancel = cancel or threading.Event()
        self.received: signal.Signals | None = None
        # Set by a signal alone.
        self.stopped = threading.Event()
        self._unwinds = True

    def __enter__(self) -> Self:
        for number in _SIGNALS:
            # Under nohup, the user has asked to go on.
            if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        return self

    def __exit__(self, *_: object) -> None:
        self._unwinds = False
        if self.received:
            sys.exit(128 + self.received)

    def stop_unwinding(self) -> None:
        """From here on a signal only sets `cancel`, for work that watches it and ends by itself."""
        self._unwinds = False

    def _on_signal(self, number: int, _frame: object) -> None:
        if self.received is None:
            self.received = signal.Signals(number)
            self.cancel.set()
            self.stopped.set()
            if self._unwinds:
                raise KeyboardInterrupt
