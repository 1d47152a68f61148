"""Wait until services are up. One that dies or stays silent is reported with its last log lines."""

import socket
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress

from nyx_orch.env_builder.contract import EnvironmentFailed, Ready, Service
from nyx_orch.env_builder.local import LocalService

_LAST_LINES = 15
_OPTIONAL_PORT_SECONDS = 3.0

# Starts a clock, and returns how to read its seconds.
Timer = Callable[[], Callable[[], float]]


def wall_timer() -> Callable[[], float]:
    began = time.monotonic()
    return lambda: time.monotonic() - began


def await_ready(
    services: Sequence[tuple[Service, Ready]], cancel: threading.Event, timer: Timer = wall_timer
) -> None:
    elapsed = timer()
    waiting = [_Probe(service, ready) for service, ready in services]
    try:
        while waiting:
            for service, _ in services:
                if ending := service.death():
                    message = (
                        f"{service.name} {'failed' if _is_job(service) else 'ended as it started'} ({ending})"
                    )
                    raise EnvironmentFailed(message + last_lines(service), service.name)
            waited = elapsed()
            for probe in list(waiting):
                if not (lack := probe.lack(waited)):
                    waiting.remove(probe)
                elif waited > probe.ready.within:
                    message = f"{probe.service.name} was not ready within {probe.ready.within:g}s: {lack}"
                    raise EnvironmentFailed(message + last_lines(probe.service), probe.service.name)
            if waiting and cancel.wait(min(0.003 + waited / 20, 0.25)):
                raise EnvironmentFailed("interrupted")
    finally:
        for probe in waiting:
            probe.hang_up()


def _is_job(service: Service) -> bool:
    return isinstance(service, LocalService) and service.is_job


def last_lines(service: Service) -> str:
    """The end of its log, to append to a message."""
    lines = [line for stream in service.log() for line in stream.last_lines(_LAST_LINES)]
    return (
        ". Its last log lines:\n" + "\n".join(f"  {line}" for line in lines)
        if lines
        else ". It logged nothing."
    )


def secured(connection: socket.socket) -> socket.socket:
    """TLS with no check of the certificate: the connection already leads to the user's own service."""
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context.wrap_socket(connection, server_hostname="localhost")


class _Probe:
    """Asks one service whether it is up. A slow page is waited for without holding up the others."""

    def __init__(self, service: Service, ready: Ready) -> None:
        self.service = service
        self.ready = ready
        self._logged_at: float | None = None
        self._asked: tuple[socket.socket, Future[str | None]] | None = None
        self._last_answer = f"its port accepts, but {ready.http} has not answered; check that `tls` fits it"

    def lack(self, waited: float) -> str | None:
        """What is still missing, if anything."""
        service, ready = self.service, self.ready
        if isinstance(service, LocalService) and service.is_job:
            return None if service.has_succeeded else "it has not ended"
        for port in ready.further_ports:
            try:
                service.dial(port).close()
            except OSError:
                return f"nothing answers on its port {port}, one of its `ports`"
        return self._lack_of_its_own_signs(waited)

    def _lack_of_its_own_signs(self, waited: float) -> str | None:
        service, ready = self.service, self.ready
        if ready.log and self._logged_at is None:
            if not any(ready.log.encode() in stream.data for stream in service.log()):
                return f"it has not logged {ready.log!r}"
            self._logged_at = waited
        if self._logged_at is not None and not ready.http and ready.port != "required":
            patience = min(self._logged_at + _OPTIONAL_PORT_SECONDS, ready.within)
            if ready.port == "ignored" or waited >= patience:
                return None
        if service.port is None:
            return "it has no known port to ask" if ready.http else None
        if self._asked is None:
            try:
                connection = service.dial(service.port)
            except OSError:
                return f"nothing answers on its port {service.port} (a local service is given that as $PORT)"
            if not ready.http:
                connection.close()
                return None
            self._asked = connection, Future()
            threading.Thread(target=self._ask, args=(connection.dup(), self._asked[1]), daemon=True).start()
        if wait([answer := self._asked[1]], timeout=0.05).done:
            self.hang_up()
            if not (lack := answer.result()):
                return None
            self._last_answer = lack
        return self._last_answer

    def hang_up(self) -> None:
        if self._asked:
            with self._asked[0] as connection, suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            self._asked = None

    def _ask(self, connection: socket.socket, answer: Future[str | None]) -> None:
        try:
            with connection:
                status = _status(connection, self.ready, self.service.port)
        except OSError:
            kind = f"HTTP{'S' * self.ready.tls}"
            answer.set_result(f"its port accepts but gives no {kind} answer; check that `tls` fits it")
        else:
            answer.set_result(None if status < 400 else f"{self.ready.http} answers HTTP {status}")


def _status(connection: socket.socket, ready: Ready, port: int | None) -> int:
    connection.settimeout(None)
    with secured(connection) if ready.tls else connection as channel, channel.makefile("rb") as answer:
        channel.sendall(
            f"GET {ready.http} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\nConnection: close\r\n\r\n".encode()
        )
        words = answer.readline(1024).split()
        # Closing with the answer unread would reset the connection, and put an error in its log.
        channel.settimeout(0.2)
        with suppress(OSError):
            answer.read(65536)
    if len(words) < 2 or not words[1].isdigit():
        raise ConnectionError("no HTTP answer")
    return int(words[1])
