"""Downloads on a caller's behalf, which must not reach what only the server can."""

import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Any, BinaryIO, cast

import httpx2

from stretto.core.display import in_units
from stretto.core.errors import first_line
from stretto.core.version import VERSION
from stretto.media.errors import MediaError

MOST_BYTES = 512 * 2**20
MOST_SECONDS = 60.0  # for all hops together
MOST_REDIRECTS = 5
_CONNECT_SECONDS = 10.0  # for each of a host's addresses
_IN_MEMORY = 8 * 2**20  # what is larger goes to a temporary file
_NAT64, _GLOBAL_UNICAST = ip_network("64:ff9b::/96"), ip_network("2000::/3")
# Some sites refuse a library's default name. A compressed body could grow past the limit at once.
_HEADERS = {"User-Agent": f"stretto/{VERSION}", "Accept-Encoding": "identity"}


def is_public(address: str) -> bool:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        inner = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        if inner is not None:
            return is_public(str(inner))
        return ip in _GLOBAL_UNICAST and ip.is_global
    return ip.is_global and not ip.is_multicast


@contextmanager
def fetch(url: str, allows_private: bool) -> Iterator[BinaryIO]:
    with tempfile.SpooledTemporaryFile(_IN_MEMORY) as spool:
        file = cast(BinaryIO, spool)
        deadline = _Deadline(MOST_SECONDS)
        try:
            _download(httpx2.URL(url), file, allows_private, deadline)
        except (httpx2.InvalidURL, UnicodeError) as error:
            raise MediaError(f"the URL is not valid: {first_line(error)}") from None
        except (httpx2.HTTPError, OSError) as error:
            deadline.left()
            raise MediaError(f"the download failed: {first_line(error)}") from None
        finally:
            deadline.close()
        file.seek(0)
        yield file


class _Deadline:
    """Cuts connections when time is up. A time-out for each read lets a trickle go on for ever."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._end = seconds, time.monotonic() + seconds
        self._cleanup = ExitStack()

    def left(self) -> float:
        if (left := self._end - time.monotonic()) <= 0:
            raise MediaError(f"the download took longer than the limit of {self._seconds:g} s")
        return left

    def trace(self, event: str, details: dict[str, Any]) -> None:
        if event == "connection.connect_tcp.complete":
            # A copy, since TLS takes the original over.
            connection = details["return_value"].get_extra_info("socket").dup()
            self._cleanup.enter_context(connection)
            timer = threading.Timer(self._end - time.monotonic(), self._cut, [connection])
            timer.daemon = True
            timer.start()
            self._cleanup.callback(timer.cancel)

    def close(self) -> None:
        self._cleanup.close()

    @staticmethod
    def _cut(connection: socket.socket) -> None:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


def _download(url: httpx2.URL, file: BinaryIO, allows_private: bool, deadline: _Deadline) -> None:
    trust = httpx2.create_ssl_context()  # which heeds SSL_CERT_FILE
    for _ in range(MOST_REDIRECTS + 1):
        addresses = _checked_addresses(url, allows_private)
        # A proxy from the environment would choose the address itself.
        with httpx2.Client(verify=trust, trust_env=False, headers=_HEADERS) as client:
            reply = _get(client, url, addresses, deadline)
            if not reply.has_redirect_location:
                _save(reply, url.host, file)
                deadline.left()  # a cut can look like the body's end
                return
            url = url.join(reply.headers["location"])
    raise MediaError(f"the URL redirects more often than the limit of {MOST_REDIRECTS} times")


def _checked_addresses(url: httpx2.URL, allows_private: bool) -> list[str]:
    if url.scheme not in ("http", "https"):
        raise MediaError(f"the URL redirects to a {url.scheme}: URL; only http(s) is followed")
    if not url.host or "%" in url.host or not 0 <= (url.port or 0) < 2**16:
        raise MediaError("the URL is not valid: it needs a host, and a port below 65536")
    try:
        found = socket.getaddrinfo(url.raw_host.decode(), None, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        raise MediaError(f"cannot find the host {url.host}: {error.strerror}") from None
    addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
    if not allows_private and not all(map(is_public, addresses)):
        raise MediaError(
            f"{url.host} is a private or local address; "
            "send the file as base64, or allow it with --allow-private-media"
        )
    return addresses


def _get(
    client: httpx2.Client, url: httpx2.URL, addresses: list[str], deadline: _Deadline
) -> httpx2.Response:
    """Connects by address, because a second look-up of the name could give another one."""
    left = deadline.left()
    request = client.build_request(
        "GET",
        url.copy_with(host=addresses[0]),
        headers={"Host": url.netloc.decode()},
        timeout=httpx2.Timeout(left, connect=min(left, _CONNECT_SECONDS)),
        extensions={"sni_hostname": url.raw_host.decode(), "trace": deadline.trace},
    )
    try:
        return client.send(request, stream=True)
    except (httpx2.ConnectError, httpx2.ConnectTimeout):
        if len(addresses) == 1:
            raise
    return _get(client, url, addresses[1:], deadline)


def _save(reply: httpx2.Response, host: str, file: BinaryIO) -> None:
    if not reply.is_success:
        raise MediaError(f"{host} answered with the status {reply.status_code}")
    if reply.headers.get("content-encoding", "identity").lower() != "identity":
        raise MediaError(f"{host} sent a compressed body, though it was asked not to")
    too_large = MediaError(f"the download is larger than the limit of {in_units(MOST_BYTES)}")
    length = reply.headers.get("content-length", "")
    if length.isdecimal() and int(length) > MOST_BYTES:
        raise too_large
    for chunk in reply.iter_raw():
        if file.tell() + len(chunk) > MOST_BYTES:
            raise too_large
        file.write(chunk)
