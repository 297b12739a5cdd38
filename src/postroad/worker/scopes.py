"""Builds what the runs of one claim have in common."""

from collections.abc import Callable
from functools import partial

from postroad.core.errors import StoreUnavailable
from postroad.core.runs.scope import Scope
from postroad.core.runs.state import BatchState
from postroad.worker.claim import Claim
from postroad.worker.invoker import Invoker
from postroad.worker.runner import SubscriptionRunner
from postroad.worker.runtime import Result, Runtime


class StateUnreadable(StoreUnavailable):
    """Reading from the store failed in the middle of a pattern's step, which is no fault of the message."""


def scope_for(
    runtime: Runtime, runner: SubscriptionRunner, claim: Claim, invoker: Invoker, claimed_at: float
) -> Scope:
    """`claimed_at` is on the monotonic clock."""
    app = runtime.app
    return Scope(
        bus=app.name,
        store=app.store.address,
        retention=app.retention,
        options=runner.subscription.options,
        subscription_id=runner.id,
        first_name=runner.first_name,
        taken_types=app.taken_types,
        propagate=app.propagate,
        send_hooks=app.send_hooks,
        now=partial(runtime.store_time, claim.deliveries[0].claimed_at, claimed_at),
        provided=runtime.resources | dict.fromkeys(runner.dependencies.db_annotations),
        state=stored_state(runtime, runner),
        scheduler=invoker,
        unstored=claim,
        has_unfinished_effects=partial(_read, runtime, app.store.conversations.has_unfinished_effects),
        has_cancelled_runs=partial(_read, runtime, app.store.conversations.has_cancelled_runs),
        ending=partial(_read, runtime, app.store.backlog.ending, runner.id),
    )


def stored_state(runtime: Runtime, runner: SubscriptionRunner) -> BatchState:
    return BatchState(partial(_read, runtime, runtime.store.read_state, runner.id))


async def _read(runtime: Runtime, query: Callable[..., Result], *arguments: object) -> Result:
    try:
        return await runtime.blocking(query, *arguments)
    except StoreUnavailable as error:
        raise StateUnreadable(error) from None
