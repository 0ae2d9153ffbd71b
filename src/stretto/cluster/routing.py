"""Ray's request router, ranking replicas by the policy.

Ray's own prefix router is part of `ray.llm`, and reads vLLM's request objects.
"""

from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from stretto.cluster.policy import Policy
from stretto.cluster.wish import MOST_ONGOING, Wish


class PrefixRouter(RequestRouter):
    queue_len_response_deadline_s = 1.0  # a busy machine is slow to answer, yet has the prefix

    def initialize_state(self, **settings: Any) -> None:
        self._policy = Policy(settings["parallel"])

    async def choose_replicas(
        self,
        candidate_replicas: list[RunningReplica],
        pending_request: PendingRequest | None = None,
    ) -> list[list[RunningReplica]]:
        if pending_request is None:
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True
        wish: Wish = pending_request.args[0]
        replicas = {each.replica_id.unique_id: each for each in candidate_replicas}
        if wish.replica in replicas:
            return [[replicas[wish.replica]]]
        if wish.is_steady:
            return [[replicas[name]] for name in sorted(replicas)]
        unknown = [each for each in candidate_replicas if self._load(each) == MOST_ONGOING]
        await self._probe_queue_lens(unknown, 0)  # Ray's counts expire, and it has no public way
        loads = {name: self._load(each) for name, each in replicas.items()}
        return [[replicas[name]] for name in self._policy.ranked(wish.chain, loads)]

    def on_request_routed(
        self, pending_request: PendingRequest, replica_id: ReplicaID, result: object
    ) -> None:
        self._policy.note(replica_id.unique_id, pending_request.args[0].chain)

    def update_replicas(self, replicas: list[RunningReplica]) -> None:
        super().update_replicas(replicas)
        self._policy.keep_only(each.replica_id.unique_id for each in replicas)

    def _load(self, replica: RunningReplica) -> int:
        """As Ray has last seen it. A replica that has not told counts as full."""
        load = self.replica_queue_len_cache.get(replica.replica_id)
        return MOST_ONGOING if load is None else load
