from dataclasses import dataclass
from pathlib import Path

# The set-ups with a broker. "newest" has the newest PostgreSQL and RabbitMQ instead of the machine's own.
_BROKERS = {"rabbitmq": "rabbitmq", "kafka": "kafka", "newest": "rabbitmq"}


@dataclass(frozen=True)
class Plan:
    """What one trial runs on, and how much it does."""

    setup: str
    seed: int
    messages: int
    faults: int
    seconds: float
    plant: str | None = None
    binaries: Path | None = None  # the folder of the servers' programs

    @property
    def name(self) -> str:
        return f"without-{self.plant}" if self.plant else self.setup

    @property
    def broker(self) -> str | None:
        return _BROKERS.get(self.setup)

    @property
    def services(self) -> list[tuple[str, int]]:
        """Each supervisor's bus and workers. A planted bug needs only enough of them to show."""
        if self.plant is None:
            return [("bank", 1), ("bank", 1), ("shop", 2)]
        return [("bank", 1)] * (2 if self.plant == "claim-check" else 1) + [("shop", 1)]
