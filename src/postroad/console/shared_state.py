"""What all of a console's requests share."""

from collections.abc import Sequence
from functools import cached_property

from postroad.bus import Bus
from postroad.console.paced_retries import PacedRetries
from postroad.console.sessions import EndedSessions
from postroad.operations import Operations, Services
from postroad.stores.protocol import Store


class SharedState:
    def __init__(self, sources: Sequence[Bus | Store | str | None]) -> None:
        # A URL is opened at once, so that a malformed one is an error at the start.
        self._sources = [each if isinstance(each, Bus) else Operations(each) for each in sources]
        self._opened_here = [
            self._sources[place] for place, given in enumerate(sources) if not isinstance(given, Bus | Store)
        ]
        self.paced_retries = PacedRetries()
        self.ended_sessions = EndedSessions()

    @cached_property
    def services(self) -> Services:
        """A bus's store is opened on first use, because importing an application must do no I/O."""
        return Services(each.store if isinstance(each, Bus) else each for each in self._sources)

    def bus(self, name: str, store: Store) -> Bus | None:
        """The bus with the code of a subscription, if the console was given it."""
        buses = (each for each in self._sources if isinstance(each, Bus))
        return next(
            (each for each in buses if (each.name, each.store.address) == (name, store.address)), None
        )

    def close(self) -> None:
        self.paced_retries.stop_all()
        for each in self._opened_here:
            each.close()
