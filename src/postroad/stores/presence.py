"""How a store tells live workers from stalled ones."""

from abc import ABC, abstractmethod

LEASE = 7.0  # seconds without a heartbeat after which a worker's claims are taken over


class Presence(ABC):
    @abstractmethod
    def join(self, worker: int, bus: str, pid: int) -> None:
        """Register a worker. Called in the worker's own process, before its first claim."""

    def leave(self, worker: int) -> None:  # noqa: B027
        """Undo `join`, for a worker that ends while its process goes on."""

    @abstractmethod
    def heartbeat(self, bus: str, pids: dict[int, int]) -> None:
        """Called every second by a supervisor, with the process id of each live worker."""

    @abstractmethod
    def stalled_workers(self) -> list[int]:
        """Workers that are registered or hold claims, and are not alive. This is for reports."""

    def lost_workers(self) -> list[int]:
        """The stalled workers whose claims may be taken over. It may take repeated calls to find them."""
        return self.stalled_workers()

    @abstractmethod
    def terminate(self, worker: int, claim: int | None = None) -> None:
        """End whatever transaction the worker has open, or only that of one of its claims."""
