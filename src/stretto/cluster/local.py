"""A Ray of our own, which listens on loopback only and contacts nobody.

What has no setting is overridden here.
That is why the extra pins Ray's minor version, and a test counts what tries to leave.
"""

import io
import logging
import os
import secrets
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from tempfile import TemporaryDirectory

from stretto.core.errors import StrettoError, first_line

# Ray reads these when it is imported, and its processes inherit them.
_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: our address is loopback, unprobed
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",  # or any user of this machine could run code as ours
    "RAY_worker_niceness": "0",  # or any other program would starve the replicas
    "RAY_enable_worker_prestart": "0",  # those workers would lack our hook, and go unused
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_register_timeout_seconds": "600",  # on a busy machine, none would make it in 60
    "RAY_COLOR_PREFIX": "0",
    "RAY_DEDUP_LOGS": "0",
    "PYTHONWARNINGS": "ignore::DeprecationWarning",  # Ray warns of its own calls
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would copy the working folder
}
_OBJECT_STORE = 2**30  # bytes, for large bodies on their way; Ray would take 30% of the memory


def confine() -> None:
    """Call it before anything imports Ray."""
    os.environ.update(_ENVIRONMENT, RAY_AUTH_TOKEN=secrets.token_hex(32))


@contextmanager
def local_ray(cpus: int) -> Iterator[None]:
    import ray
    from ray import serve

    # Not in TMPDIR: it holds sockets, whose paths may have only about 100 bytes.
    with TemporaryDirectory(prefix="ray", dir="/tmp") as folder, ExitStack() as stopping:
        stopping.callback(ray.shutdown)
        _start(cpus, folder)
        try:
            yield
        finally:
            # First Serve, so that the replicas save their caches. Ray prints that as a failure.
            with redirect_stdout(io.StringIO()):
                serve.shutdown()  # type: ignore[no-untyped-call]
                stopping.close()


def _start(cpus: int, folder: str) -> None:
    import ray
    from ray._private.accelerators import get_all_accelerator_resource_names
    from ray._private.node import Node

    # Even with no dashboard and no usage reports, this process asks three clouds' metadata servers.
    _override(Node, "start_api_server", lambda *_, **__: None)
    _override(Node, "start_monitor", lambda _: None)  # it adds machines, and we have just the one
    # What is stated is not detected; detecting a TPU asks a metadata server too.
    accelerators = dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0.0)
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(
            "local",
            num_cpus=cpus,
            num_gpus=0,
            resources=accelerators,
            object_store_memory=_OBJECT_STORE,
            include_dashboard=False,
            logging_level=logging.ERROR,
            runtime_env={"worker_process_setup_hook": f"{__name__}.confine_worker"},
            _node_ip_address="127.0.0.1",
            _temp_dir=folder,
        )
    except Exception as error:  # Ray raises plain ones
        raise StrettoError(f"Ray did not start: {first_line(error)}") from error
    signal.signal(signal.SIGTERM, on_terminate)  # Ray has put its own there


def confine_worker() -> None:
    """Each replica opens a gRPC port on all interfaces, whatever the node's address."""
    from ray.serve._private import replica

    def on_loopback(server: object, address: str) -> object:
        return add_port(server, "127.0.0.1:0")

    add_port = vars(replica)["add_port_to_grpc_server"]
    _override(replica, "add_port_to_grpc_server", on_loopback)


def _override(owner: object, name: str, replacement: object) -> None:
    getattr(owner, name)  # with a Ray that has moved it, better not to start than to be exposed
    setattr(owner, name, replacement)
