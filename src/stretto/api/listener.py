"""The listening socket. It is opened first, so that a port in use is reported at once."""

import errno
import ipaddress
import socket

from stretto.core.errors import StrettoError

_REMEDIES = {
    errno.EADDRINUSE: "stop the program that uses it, or choose another with --port",
    errno.EACCES: "choose a --port above 1023",
}


def listen(host: str, port: int) -> socket.socket:
    try:
        choices = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        # For a name such as localhost, clients that know only IPv4 must get through.
        family, _, _, _, address = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = "the port is in use" if number == errno.EADDRINUSE else str(error)
        remedy = _REMEDIES.get(number, "give --host an address of this machine")
        raise StrettoError(f"cannot listen on {host}:{port}: {cause}; {remedy}") from None
    # Connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def is_loopback(listener: socket.socket) -> bool:
    return ipaddress.ip_address(listener.getsockname()[0]).is_loopback


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
