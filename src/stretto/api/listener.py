"""The listening sockets. They are opened first, so that a port in use is reported at once."""

import errno
import ipaddress
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from stretto.core.errors import StrettoError

_BACKLOG = 2048
_REMEDIES = {
    errno.EADDRINUSE: "stop the program that uses it, or choose another with --port",
    errno.EACCES: "choose a --port above 1023",
}


@contextmanager
def listening(hosts: Sequence[str], port: int, shared: bool) -> Iterator[list[socket.socket]]:
    """A host that ends in `.sock` is the path of a Unix socket."""
    with ExitStack() as opened:
        listeners = []
        for host in dict.fromkeys(hosts):
            if host.endswith(".sock"):
                listener = _listen_at_path(path := Path(host))
                opened.callback(_remove_if_stale, path)
            else:
                listener = _listen_on_port(host.strip("[]"), port, shared)
                port = listener.getsockname()[1]  # so that 0 is the same free port for all
            listeners.append(opened.enter_context(listener))
        yield listeners


def _listen_on_port(host: str, port: int, shared: bool) -> socket.socket:
    try:
        choices = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
        # For a name such as localhost, clients that know only IPv4 must get through.
        family, _, _, _, address = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
        listener = socket.create_server(address, family=family, backlog=_BACKLOG, reuse_port=shared)
    except (OSError, UnicodeError) as error:
        number = getattr(error, "errno", None) or 0
        cause = "the port is in use" if number == errno.EADDRINUSE else str(error)
        remedy = _REMEDIES.get(number, "give --host an address of this machine")
        raise StrettoError(f"cannot listen on {host}:{port}: {cause}; {remedy}") from None
    # Connections inherit this. Without it, a reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _listen_at_path(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    try:
        _remove_if_stale(path)
        listener.bind(str(path))
        listener.listen(_BACKLOG)
    except OSError as error:
        listener.close()
        cause = error.strerror or error
        raise StrettoError(f"cannot listen on {path}: {cause}; give --host another path") from None
    return listener


def _remove_if_stale(path: Path) -> None:
    """A socket's file outlives its server, and by now may be the next server's."""
    if path.is_socket():
        with socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            if probe.connect_ex(str(path)) == errno.ECONNREFUSED:
                path.unlink(missing_ok=True)


def tls_context(certificate: Path | None, key: Path | None) -> ssl.SSLContext | None:
    """Without a key's file, the certificate's must hold the key too."""
    if not certificate:
        if key:
            raise StrettoError("--ssl-key-file needs --ssl-cert-file")
        return None
    for flag, path in ("--ssl-cert-file", certificate), ("--ssl-key-file", key):
        if path and not path.exists():
            raise StrettoError(f"{flag}: {path} does not exist")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, password="")  # or OpenSSL would prompt for one
    except OSError as error:
        cause = getattr(error, "reason", None) or error.strerror
        raise StrettoError(
            "--ssl-cert-file and --ssl-key-file must be a certificate and its own key, "
            f"in PEM and with no password ({cause})"
        ) from None
    return context


def is_loopback(listeners: Sequence[socket.socket]) -> bool:
    """No browser reaches a Unix socket, so those do not count either way."""
    hosts = [each.getsockname()[0] for each in listeners if each.family != socket.AF_UNIX]
    return bool(hosts) and all(ipaddress.ip_address(host).is_loopback for host in hosts)


def url_of(listener: socket.socket, prefix: str, *, secure: bool) -> str:
    if listener.family == socket.AF_UNIX:
        return f"unix://{listener.getsockname()}"
    host, port = listener.getsockname()[:2]
    return f"http{'s' * secure}://{f'[{host}]' if ':' in host else host}:{port}{prefix}"
