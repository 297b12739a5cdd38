"""The handlers' connections, which share one limit with the store's own."""

from collections.abc import Callable, Coroutine, Hashable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from postroad.core.coroutines import run_now
from postroad.core.errors import DeclarationError
from postroad.drivers import registry
from postroad.drivers.protocol import DbProvider
from postroad.stores.pool import SPARE, PoolExhausted
from postroad.stores.protocol import Store
from postroad.telemetry.logs import report_transient_error
from postroad.worker.event_loop import EventLoop

MAX_CONNECTIONS = 16

_FOR_THE_STORE = 2  # connections that handlers never get, so that claiming and settling can overlap
_LONG_WAIT = 30.0  # seconds


class _Idle(NamedTuple):
    provider: DbProvider
    close: Callable[[], None]


def check_limit(store: Store, max_connections: int | None) -> None:
    least = store.unpooled_connections + _FOR_THE_STORE + 1
    if max_connections is not None and max_connections < least:
        raise DeclarationError(
            f"--max-connections is {max_connections}, and a worker needs {least - 1} to claim, settle and "
            f"listen, and one for its handlers: give {least} or more"
        )


class Connections:
    """Pools connections separately for each class that handlers take as `db`."""

    def __init__(
        self,
        store: Store,
        loop: EventLoop,
        blocking: Callable[..., Coroutine[Any, Any, Any]],
        max_connections: int | None,
        openers: Mapping[registry.Driver, registry.Opener],
    ) -> None:
        check_limit(store, max_connections)
        self._store = store
        self._slots = store.slots
        self._loop = loop
        self._openers = openers
        self._blocking = blocking
        self._max_connections = max_connections

    def resize(self, concurrencies: Iterable[int]) -> None:
        """Make room for the largest declared concurrency, unless the limit was given."""
        own = self._store.unpooled_connections + _FOR_THE_STORE
        limit = self._max_connections or max(
            [MAX_CONNECTIONS, *(own + each + SPARE for each in concurrencies)]
        )
        self._slots.set_limits(limit - self._store.unpooled_connections, limit - own)

    def reserve(self, kind: Hashable, owner: int, may_exceed: bool = False) -> Any:
        """Like `Slots.take`, but waits without limit, and logs a long wait."""
        while True:
            try:
                return self._slots.take(kind, owner, _LONG_WAIT, may_exceed)
            except PoolExhausted as error:
                report_transient_error(error)

    async def take(self, db_class: type, owner: int) -> DbProvider:
        try:
            idle: _Idle | None = self._slots.take(db_class, owner, timeout=0)
        except PoolExhausted:
            idle = await self._blocking(self.reserve, db_class, owner)
        if idle is not None:
            return idle.provider
        driver = registry.driver_for(db_class)
        try:
            opening = self._openers.get(driver, driver.open)(self._store.address, db_class)
            if driver.is_async and not self._loop.is_current:
                return self._loop.wait(opening)
            return await opening
        except BaseException:
            self.forget(db_class, owner)
            raise

    def put(self, db_class: type, owner: int, provider: DbProvider, is_reusable: bool) -> None:
        idle = _Idle(provider, partial(self._close, db_class, provider))
        if not is_reusable:
            idle.close()
        self._slots.put(db_class, owner, idle if is_reusable else None)

    def forget(self, db_class: type, owner: int) -> None:
        """Free the slot of a connection that will never come back."""
        self._slots.put(db_class, owner, None)

    def _close(self, db_class: type, provider: DbProvider) -> None:
        async def close() -> None:
            with suppress(Exception):
                await provider.close()

        if registry.driver_for(db_class).is_async:
            self._loop.start([close()])
        else:
            run_now(close())

    def close_idle(self, db_class: type) -> None:
        self._slots.close_idle(kind=db_class)

    def close(self) -> None:
        self._slots.close_idle()
        self._slots.set_limits(None)
