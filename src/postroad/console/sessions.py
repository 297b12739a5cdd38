"""The sessions that were signed out. They are in the stores, so that every web process refuses them."""

from contextlib import suppress

from postroad.console.auth import SESSION_SECONDS
from postroad.core.errors import StoreError
from postroad.operations import Services
from postroad.operations.api import console_state


class EndedSessions:
    def __init__(self) -> None:
        self._ended_here: set[str] = set()  # for a store that is down, or that the console may only read

    def end(self, services: Services, session: str) -> None:
        self._ended_here.add(session)
        with suppress(StoreError):
            services.each(
                lambda each: console_state(each).set(f"session {session}", "ended", SESSION_SECONDS)
            )

    def has_ended(self, services: Services, session: str) -> bool:
        """Raises `StoreError` if no store answers."""
        if session in self._ended_here:
            return True
        return any(services.each(lambda each: console_state(each).get(f"session {session}"))[0].values())
