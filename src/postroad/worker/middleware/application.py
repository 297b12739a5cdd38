"""Runs the application's middleware, and opens the resources that are for one message."""

from collections.abc import AsyncGenerator, Generator
from functools import partial
from types import AsyncGeneratorType
from typing import Any, Final

from postroad.core.errors import DeclarationError
from postroad.core.handlers.middleware import YIELD_ONCE, UserMiddleware
from postroad.core.handlers.resources import Resource
from postroad.core.runs.scope import Scheduler
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.worker.middleware_protocol import Middleware, Step

_RETURNED: Final = object()


class ApplicationMiddleware(Middleware):
    def __init__(self, wrapper: UserMiddleware | Resource) -> None:
        self._function = wrapper.function
        self._resource = wrapper if isinstance(wrapper, Resource) else None

    def around_step(self, step: Step) -> Step:
        return partial(self._run, step)

    async def _run(self, step: Step, work: UnitOfWork) -> None:
        function, resource, scheduler = self._function, self._resource, work.scope.scheduler
        arguments = work.arguments(function, work.delivery if len(work.deliveries) == 1 else None)
        call = partial(function.call, **arguments)
        if resource and not resource.yields:
            opening = scheduler.call_async(call()) if function.is_async else scheduler.call_sync(call)
            work.scope.provided[resource.type] = await opening
            await step(work)
            return
        generator = call()
        if (value := await _resume(scheduler, generator)) is _RETURNED:
            raise self._misused("returned without yielding", " To refuse a message, raise Reject")
        if resource:
            work.scope.provided[resource.type] = value
        try:
            await step(work)
        except BaseException as error:
            await self._finish(scheduler, generator, error)
            raise  # even if it was caught there, or half of a handler's work would commit as if it were all
        await self._finish(scheduler, generator)

    async def _finish(self, scheduler: Scheduler, generator: Any, error: BaseException | None = None) -> None:
        if await _resume(scheduler, generator, error) is not _RETURNED:
            is_async = isinstance(generator, AsyncGeneratorType)
            await (generator.aclose() if is_async else scheduler.call_sync(generator.close))
            raise self._misused("yielded twice", " To run a handler again, give it a retry=")

    def _misused(self, mistake: str, advice: str) -> DeclarationError:
        rule = "a resource must yield exactly once" if self._resource else f"{YIELD_ONCE}.{advice}"
        return DeclarationError(f"{self._function.name} {mistake}, and {rule}")


async def _resume(scheduler: Scheduler, generator: Any, error: BaseException | None = None) -> object:
    """What it yields next, or _RETURNED."""
    if isinstance(generator, AsyncGeneratorType):
        return await scheduler.call_async(_resume_async(generator, error))
    return await scheduler.call_sync(partial(_resume_sync, generator, error))


def _resume_sync(generator: Generator[object], error: BaseException | None) -> object:
    try:
        return next(generator) if error is None else generator.throw(error)
    except StopIteration:
        return _RETURNED


async def _resume_async(generator: AsyncGenerator[object], error: BaseException | None) -> object:
    try:
        return await (anext(generator) if error is None else generator.athrow(error))
    except StopAsyncIteration:
        return _RETURNED
