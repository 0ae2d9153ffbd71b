"""Where media come from. URLs only ever name a server that the test has started."""

import base64
import os
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pytest

from stretto.media import fetching
from stretto.media.errors import MediaError
from stretto.media.sources import MediaPolicy, read_source

CONTENT = bytes(range(256))
ENCODED = base64.b64encode(CONTENT).decode()
PRIVATE = MediaPolicy(allows_private=True)


def read(source, policy=None):
    with read_source(source, policy or MediaPolicy()) as file:
        return file.read()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Host"]))
        _, route, argument = [*self.path.split("/", 2), ""][:3]
        ok, write = b"HTTP/1.0 200 OK\r\n", self.wfile.write
        with suppress(OSError):
            if route == "picture":
                write(ok + b"\r\n" + CONTENT * int(argument or 1))
            elif route in ("to", "loop"):
                write(f"HTTP/1.0 302 \r\nLocation: {unquote(argument) or '/loop'}\r\n\r\n".encode())
            elif route == "header":
                write(ok + unquote(argument).encode() + b"\r\n\r\nabc")
            elif route == "trickle":
                write(ok + (b"\r\n" if argument == "body" else b"Slow: "))
                for _ in range(200):
                    write(b"x")
                    time.sleep(0.02)
            else:
                write(b"HTTP/1.0 404 \r\n\r\n")


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "source",
    [
        ENCODED,
        ENCODED.rstrip("="),
        base64.encodebytes(CONTENT).decode().replace("\n", "\r\n "),
        base64.urlsafe_b64encode(CONTENT).decode(),
        f"data:image/png;base64,{ENCODED}",
        f" DATA:;charset=utf-8;BASE64,{quote(ENCODED)}",
        f"data:image/png,{quote(CONTENT)}",
    ],
    ids=range(7),
)
def test_inline_bytes(source):
    assert read(source) == CONTENT


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("/photos/cat.png", "not a data URI, base64"),
        ("héllo", "not a data URI, base64"),
        ("data:image/png;base64,abcde", "not valid base64"),
        ("data:image/png;base64", "no comma"),
        ("blob:1234", "blob: URLs are not supported"),
        ("http://", "not valid"),
        ("http://127.0.0.1:port", "not valid"),
    ],
)
def test_bad_sources(source, message):
    with pytest.raises(MediaError, match=message):
        read(source)


def test_files_stay_inside_the_folder(tmp_path):
    folder = tmp_path / "media"
    (folder / "sub").mkdir(parents=True)
    (folder / "sub" / "a b.png").write_bytes(CONTENT)
    (tmp_path / "media-other").write_text("outside")
    (folder / "in").symlink_to("sub/a b.png")
    (folder / "out").symlink_to(tmp_path / "media-other")
    (folder / "loop").symlink_to("loop")
    (tmp_path / "alias").symlink_to(folder)
    os.mkfifo(folder / "pipe")
    policy = MediaPolicy(tmp_path / "alias")
    for name in "sub/a%20b.png", "in", f"{folder}/in", f"localhost{folder}/in":
        assert read(f"file://{name}", policy) == CONTENT
    for name in "../media-other", "%2e%2e/absent", "out", tmp_path / "media-other":
        with pytest.raises(MediaError, match="outside the folder that --media-path"):
            read(f"file://{name}", policy)
    for name in "absent", "sub", "pipe", "loop", "a%00":
        with pytest.raises(MediaError, match="under --media-path"):
            read(f"file://{name}", policy)
    with pytest.raises(MediaError, match=r"are off.*--media-path"):
        read(f"file://{folder}/in")


def test_a_download_follows_redirects(site):
    assert read(f"{site.url}/to/%2Fpicture", PRIVATE) == CONTENT


def test_a_large_download_goes_to_a_file(site, monkeypatch):
    monkeypatch.setattr(fetching, "_IN_MEMORY", 1000)
    with read_source(f"{site.url}/picture/400", PRIVATE) as file:
        assert file.name is not None
        assert file.read() == CONTENT * 400


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
def test_a_private_address_is_refused(site, host):
    with pytest.raises(MediaError, match="--allow-private-media"):
        read(f"http://{host}:{site.server_port}/picture")
    assert not site.seen


def test_each_hop_is_checked(site, monkeypatch):
    verdicts = iter([True, False])
    monkeypatch.setattr(fetching, "is_public", lambda _: next(verdicts))
    with pytest.raises(MediaError, match="--allow-private-media"):
        read(f"{site.url}/to/%2Fpicture")
    assert len(site.seen) == 1


def test_a_name_is_looked_up_once(site, monkeypatch):
    asked, resolve = [], socket.getaddrinfo

    def to_the_site(host, *arguments, **options):
        asked.append(host)
        return resolve("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", to_the_site)
    host = f"pictures.test:{site.server_port}"
    assert read(f"http://{host}/picture", PRIVATE) == CONTENT
    assert asked.count("pictures.test") == 1
    assert site.seen == [("/picture", host)]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("absent", "status 404"),
        ("loop", "limit of 5 times"),
        ("to/file%3A%2F%2Fa.png", "redirects to a file: URL"),
        ("picture/5000", "larger than the limit of 1 MiB"),
        ("header/Content-Length:99999999", "larger than the limit of 1 MiB"),
        ("header/Content-Length:9", "the download failed"),
        ("header/Content-Encoding:gzip", "compressed"),
    ],
)
def test_bad_downloads(site, monkeypatch, path, message):
    monkeypatch.setattr(fetching, "MOST_BYTES", 2**20)
    with pytest.raises(MediaError, match=message):
        read(f"{site.url}/{path}", PRIVATE)


@pytest.mark.parametrize("part", ["headers", "body"])
def test_a_trickle_is_cut_off(site, monkeypatch, part):
    monkeypatch.setattr(fetching, "MOST_SECONDS", 0.2)
    start = time.monotonic()
    with pytest.raises(MediaError, match=r"limit of 0\.2 s"):
        read(f"{site.url}/trickle/{part}", PRIVATE)
    assert time.monotonic() - start < 3


def test_which_addresses_are_public():
    public = ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]
    private = [
        *("0.0.0.0", "10.1.2.3", "100.64.0.1", "127.8.8.8", "169.254.1.1", "172.16.0.1"),
        *("192.168.1.1", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1%1", "fd00::1"),
        *("fec0::1", "ff02::1", "::10.0.0.1", "::ffff:10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"),
    ]
    assert list(filter(fetching.is_public, public + private)) == public
