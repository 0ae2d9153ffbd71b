"""A network that has only loopback, for programs that might try to reach further."""

import ctypes
import fcntl
import os
import socket
import struct
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

_CLONE_NEWNET, _SIOCSIFFLAGS, _IFF_UP = 0x40000000, 0x8914, 1
_OURS = Path("/proc/thread-self")


@contextmanager
def only_loopback():
    """For this thread, and the threads and processes that it starts. Nothing may try to leave."""
    if sys.platform != "linux":
        pytest.skip("needs a network namespace")
    libc = ctypes.CDLL(None, use_errno=True)
    with (_OURS / "ns/net").open("rb") as before:
        if libc.unshare(_CLONE_NEWNET):
            pytest.skip(f"needs a network namespace: {os.strerror(ctypes.get_errno())}")
        try:
            with socket.socket() as any_socket:
                fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
            yield
            assert not any((counts := _strays()).values()), counts
        finally:
            assert libc.setns(before.fileno(), _CLONE_NEWNET) == 0


def _strays():
    """The kernel counts each `connect` that has no route, and look-ups sent to a local resolver."""
    lines = [line.split() for line in (_OURS / "net/snmp").read_text().splitlines()]
    counts = {
        names[0].rstrip(":") + name: value
        for names, values in zip(lines[::2], lines[1::2], strict=True)
        for name, value in zip(names, values, strict=True)
    }
    if (ipv6 := _OURS / "net/snmp6").exists():
        counts |= dict(map(str.split, ipv6.read_text().splitlines()))
    kinds = "IpOutNoRoutes", "UdpNoPorts", "Ip6OutNoRoutes", "Udp6NoPorts"
    assert kinds[0] in counts
    return {kind: int(counts[kind]) for kind in kinds if kind in counts}
