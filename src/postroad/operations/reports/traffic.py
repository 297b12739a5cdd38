"""Where each subscription has really sent and replied, which its annotations do not always show."""

import threading
from collections import Counter
from collections.abc import Collection

from postroad.stores.admin.access import AdminReader
from postroad.stores.admin.monitoring import Send

WINDOW = 5_000  # messages
KEPT_SECONDS = 24 * 3600
MAX_UNDECLARED = 50  # channels for each sender, since a handler may name one after every customer


class RecentTraffic:
    """Reads the end of the log, and remembers what earlier reads found. It is thread-safe."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last_seen: dict[Send, float] = {}

    def read(self, reader: AdminReader, declared: Collection[str]) -> list[Send]:
        """Return the distinct sends, in order. Those to a `declared` channel are never left out."""
        found, now = reader.monitoring.recent_sends(WINDOW), reader.now()
        with self._lock:
            # Older entries come first, so a new channel never pushes out one that is on the map.
            seen = self._last_seen | dict.fromkeys(found, now)
            self._last_seen = {}
            undeclared: Counter[int] = Counter()
            for send, at in seen.items():
                if now - at < KEPT_SECONDS:
                    undeclared[send.sender] += send.channel not in declared
                    if send.channel in declared or undeclared[send.sender] <= MAX_UNDECLARED:
                        self._last_seen[send] = at
            return sorted(self._last_seen)
