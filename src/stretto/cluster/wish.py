"""What passes between the front, the router and a replica."""

from dataclasses import dataclass, field

from starlette.types import Scope

from stretto.cluster.prefixes import Chain

REPLICA_HEADER = "stretto-replica"  # in a reply, who gave it; in a request, who must
MOST_ONGOING = 2**16  # Ray's limit stays out of the way: each replica applies --max-queue

_PORTABLE = "type", "method", "scheme", "path", "query_string", "headers", "subprotocols", "tenant"


@dataclass(frozen=True)
class Wish:
    """The first argument of every call to a replica. Only the router reads it."""

    chain: Chain = field(default_factory=dict)
    replica: str = ""  # if that one is alive, no other will do
    is_steady: bool = False  # otherwise the same one each time, whatever its load


def portable(scope: Scope) -> Scope:
    """Without what belongs to the front's process."""
    return {key: scope[key] for key in _PORTABLE if key in scope}
