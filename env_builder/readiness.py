"""Wait until services are up. One that dies or stays silent is reported with its last log lines."""

import socket
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from nyx_orch.env_builder.contract import EnvironmentFailed, Ready, Service

_LAST_LINES = 15


def await_ready(services: Sequence[tuple[Service, Ready]], cancel: threading.Event) -> None:
    began = time.monotonic()
    waiting = list(services)
    while waiting:
        for service, _ in services:
            if ending := service.death():
                raise EnvironmentFailed(f"{service.name} ended as it started ({ending}){last_lines(service)}")
        lacks = [(service, ready, _lack(service, ready)) for service, ready in waiting]
        waiting = [(service, ready) for service, ready, lack in lacks if lack]
        waited = time.monotonic() - began
        for service, ready, lack in lacks:
            if lack and waited > ready.within:
                message = f"{service.name} was not ready within {ready.within:g}s: {lack}"
                raise EnvironmentFailed(message + last_lines(service))
        if waiting and cancel.wait(min(0.003 + waited / 20, 0.25)):
            raise EnvironmentFailed("interrupted")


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


def _lack(service: Service, ready: Ready) -> str | None:
    """What is still missing, if anything."""
    if ready.log and not any(ready.log.encode() in stream.data for stream in service.log()):
        return f"it has not logged {ready.log!r}"
    if ready.log and not ready.http:
        return None
    if service.port is None:
        return "it has no known port to ask" if ready.http else None
    try:
        connection = service.dial(service.port)
    except OSError:
        return f"nothing answers on its port {service.port} (a local service is given that as $PORT)"
    try:
        with connection:
            status = _status(connection, ready, service.port) if ready.http else 200
    except OSError:
        return f"its port accepts but gives no HTTP{'S' * ready.tls} answer; check that `tls` fits it"
    return None if status < 400 else f"{ready.http} answers HTTP {status}"


def _status(connection: socket.socket, ready: Ready, port: int) -> int:
    connection.settimeout(5)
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
