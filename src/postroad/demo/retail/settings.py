"""Where the partners are, and how long the business waits for them."""

import os
from datetime import timedelta
from pathlib import Path

FOLDER = Path(os.environ.get("RETAIL_FOLDER", "."))
ORDERS_FOLDER = FOLDER / "orders"
CONFIRMATIONS_FOLDER = FOLDER / "confirmations"
DESPATCH_FOLDER = FOLDER / "despatch"

PORTAL_URL = os.environ.get("RETAIL_PORTAL_URL", "https://portal.example")
PORTAL_TOKEN = os.environ.get("RETAIL_PORTAL_TOKEN")


def _wait(real: timedelta, *, demo_seconds: float) -> timedelta:
    return timedelta(seconds=demo_seconds) if os.environ.get("RETAIL_SHORT_CLOCK") else real


QUOTES_DEADLINE = _wait(timedelta(minutes=1), demo_seconds=3)
CHECK_DEADLINE = _wait(timedelta(minutes=10), demo_seconds=4)
CONFIRMATION_DEADLINE = _wait(timedelta(hours=24), demo_seconds=8)
AMENDMENT_DEADLINE = _wait(timedelta(hours=24), demo_seconds=60)
DESPATCH_DEADLINE = _wait(timedelta(days=3), demo_seconds=6)
