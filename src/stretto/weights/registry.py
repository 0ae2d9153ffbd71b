"""A GGUF that is a layer in a container registry, such as Docker Hub."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import httpx2

from stretto.core.errors import ModelError, first_line
from stretto.weights.cache_paths import download_path
from stretto.weights.download import download_file
from stretto.weights.hub import Remote

_DOCKER_HUB = "registry-1.docker.io"
_MANIFESTS = (
    "application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json"
)
# As for Docker, the first part is a host if it has a dot or a port, or is localhost.
_REFERENCE = re.compile(
    r"(?:(?P<host>(?:localhost|[\w-]+(?:\.[\w-]+)+)(?::\d+)?|[\w-]+:\d+)/)?"
    r"(?P<repository>\w[\w.-]*(?:/\w[\w.-]*)*)(?::(?P<tag>\w[\w.-]*))?",
    re.ASCII,
)


class Reference(NamedTuple):
    url: str  # of the repository
    tag: str

    @classmethod
    def parse(cls, name: str) -> "Reference":
        if not (parts := _REFERENCE.fullmatch(name)):
            raise ModelError(f"{name!r} is not a Docker model; write [OWNER/]NAME[:TAG]")
        host, repository = parts["host"], parts["repository"]
        if host in (None, "docker.io"):
            host, repository = _DOCKER_HUB, repository if "/" in repository else f"ai/{repository}"
        scheme = "http" if host.partition(":")[0] in ("localhost", "127.0.0.1") else "https"
        return cls(f"{scheme}://{host}/v2/{repository}", parts["tag"] or "latest")


def locate_in_registry(name: str, remote: Remote) -> Path:
    """`[HOST/][OWNER/]NAME[:TAG]`, without logging in. It is fetched once."""
    url, tag = Reference.parse(name)
    target = download_path(f"{url}:{tag}", f"{url.rpartition('/')[2]}-{tag}.gguf")
    if not target.exists():
        remote.require_network(name)
        try:
            manifest, headers = _manifest(f"{url}/manifests/{tag}")
        except httpx2.HTTPStatusError as error:
            status = error.response.status_code
            raise ModelError(f"{name}: the registry answers {status}; check the name") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
            raise ModelError(f"cannot look up {name} ({first_line(error)}); try again") from None
        digest = _weights_digest(name, manifest)
        download_file(f"{url}/blobs/sha256:{digest}", target, headers, digest)
    return target


def _manifest(url: str) -> tuple[Any, dict[str, str]]:
    """Also the headers that opened it: even a public repository may want a token."""
    headers: dict[str, str] = {}
    with httpx2.Client(follow_redirects=True, timeout=60) as client:
        reply = client.get(url, headers={"Accept": _MANIFESTS})
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', reply.headers.get("www-authenticate", "")))
        if reply.status_code == 401 and (realm := challenge.pop("realm", "")).startswith("http"):
            match client.get(realm, params=challenge).raise_for_status().json():
                case {"token": str(token)} | {"access_token": str(token)}:
                    headers = {"Authorization": f"Bearer {token}"}
            reply = client.get(url, headers=headers | {"Accept": _MANIFESTS})
        return reply.raise_for_status().json(), headers


def _weights_digest(name: str, manifest: Any) -> str:
    layers = manifest.get("layers") if isinstance(manifest, dict) else None
    for layer in layers if isinstance(layers, list) else ():
        match layer:
            case {"mediaType": str(kind), "digest": str(digest)} if "gguf" in kind:
                if found := re.fullmatch("sha256:([0-9a-f]{64})", digest.lower()):
                    return found[1]
    raise ModelError(f"{name} holds no GGUF; name a model, and not an image")
