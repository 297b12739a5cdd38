"""Reads from the store, before a claim's first run, what its runs will need."""

from postroad.core.runs.scope import Scope
from postroad.core.subscriptions.subscription import Subscription
from postroad.core.waits import AnyWait
from postroad.worker.claim import Claim
from postroad.worker.middleware_protocol import Middleware, ProcessClaim
from postroad.worker.runtime import Runtime


class WaitExpiry(Middleware):
    """Finds the waits that have timed out, and that no unfinished earlier message can still end.

    This must be checked before the handler runs. If we checked afterwards, a dependency that commits in
    between would be missed, and the wait would expire.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def around_claim(self, process: ProcessClaim) -> ProcessClaim:
        async def checking(claim: Claim) -> None:
            runtime = self._runtime
            has_earlier_work: dict[tuple[AnyWait, float], bool] = {}
            for each in claim.deliveries:
                if each.wait_until is not None and each.wait_until <= each.claimed_at and each.wait:
                    wait = (each.wait, each.wait_until)
                    if wait not in has_earlier_work:
                        has_earlier_work[wait] = await runtime.blocking(
                            runtime.store.backlog.has_earlier_work, runtime.app.name, *wait
                        )
                    if not has_earlier_work[wait]:
                        claim.expired_waits.add(each.message)
            await process(claim)

        return checking


class StatePrefetch(Middleware):
    """Loads a pattern's state for all the keys of a claim with one query."""

    def __init__(self, subscription: Subscription, scope: Scope) -> None:
        self._subscription = subscription
        self._scope = scope

    def around_claim(self, process: ProcessClaim) -> ProcessClaim:
        async def prefetching(claim: Claim) -> None:
            parts_of = self._subscription.state_parts
            await self._scope.state.load(
                (each.key, part) for each in claim.deliveries if each.key for part in parts_of(each)
            )
            await process(claim)

        return prefetching
