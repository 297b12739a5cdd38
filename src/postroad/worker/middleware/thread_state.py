"""Gives each run the thread-local values that its thread had before the claim."""

from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.worker import thread_locals
from postroad.worker.claim import Claim
from postroad.worker.invoker import Invoker
from postroad.worker.middleware_protocol import Middleware, ProcessClaim, Step


class FreshThreadLocals(Middleware):
    """They are restored before a run and not after it, so that its after-commit hooks still have them."""

    def __init__(self, invoker: Invoker) -> None:
        self._invoker = invoker

    def around_claim(self, process: ProcessClaim) -> ProcessClaim:
        async def preserving(claim: Claim) -> None:
            with thread_locals.preserved():
                await process(claim)

        # The event loop's thread is shared, and a thread that is borrowed from the pool preserves its own.
        return preserving if self._invoker.thread.is_current else process

    def around_step(self, step: Step) -> Step:
        invoker = self._invoker

        async def restoring(work: UnitOfWork) -> None:
            if not invoker.is_async:
                thread_locals.restore()
            elif invoker.thread.is_in_use:
                await invoker.call_sync(thread_locals.restore)
            await step(work)

        return restoring
