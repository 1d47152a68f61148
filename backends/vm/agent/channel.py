"""How a guest finds its byte stream to the host."""

import os
import socket
import time

# A vsock guest dials the host on this port.
VSOCK_PORT = 1024
# Any other opens the virtio-serial port of this name.
PORT_NAME = "nyx-orch"
# Names the transport, on the kernel's command line: `vsock` or `serial`.
CHANNEL_VARIABLE = "NYX_CHANNEL"

_SERIAL_PORTS = "/sys/class/virtio-ports"


def open_channel() -> int:
    return _dial_vsock() if os.environ[CHANNEL_VARIABLE] == "vsock" else _open_serial_port()


def _dial_vsock() -> int:
    channel = socket.socket(socket.AF_VSOCK)
    channel.connect((socket.VMADDR_CID_HOST, VSOCK_PORT))
    return channel.detach()


def _open_serial_port() -> int:
    # The port gets its name a moment after its driver loads. The host's deadline bounds the wait.
    while True:
        for port in os.listdir(_SERIAL_PORTS):
            if _port_name(port) == PORT_NAME:
                return os.open(f"/dev/{port}", os.O_RDWR)
        time.sleep(0.005)


def _port_name(port: str) -> str:
    try:
        with open(f"{_SERIAL_PORTS}/{port}/name", "rb") as name:
            return name.read().decode().strip()
    except FileNotFoundError:
        return ""
