"""Handlers that log and fail. LOGGING says how the application sets logging up."""

import json
import logging
import logging.config
import os
from dataclasses import dataclass
from decimal import Decimal

from postroad import Bus, Retry, command
from tests.support.markers import note

SET_UP = os.environ.get("LOGGING")
log = logging.getLogger("shop")
bus = Bus("shop")

if SET_UP == "root":
    formatter = logging.Formatter("mine %(postroad_id)s %(message)s", defaults={"postroad_id": "-"})
    handlers = [logging.StreamHandler(), logging.FileHandler("mine.log")]
    for each in handlers:
        each.setFormatter(formatter)
    logging.basicConfig(level="WARNING", handlers=handlers)
elif SET_UP == "named":
    logging.config.dictConfig(
        {
            "version": 1,
            "handlers": {"console": {"class": "logging.StreamHandler"}},
            "loggers": {"shop": {"handlers": ["console"]}},
        }
    )
elif SET_UP == "sentry":
    import sentry_sdk
    from sentry_sdk.integrations.logging import LoggingIntegration

    sentry_sdk.init(
        dsn="http://key@127.0.0.1:1/1",
        before_send=lambda event, _: note("sentry", json.dumps(event, default=str)),  # None drops the event
        integrations=[LoggingIntegration(event_level=logging.ERROR)],
        auto_enabling_integrations=False,
        send_client_reports=False,
        auto_session_tracking=False,
    )


@command("logged.charge", sensitive=["card"] if "SENSITIVE" in os.environ else [])
@dataclass
class Charge:
    card: str


class Declined(Exception):
    pass


@bus.handler(retry=Retry(attempts=2, delay=0))
def charge(message: Charge) -> None:
    number = message.card
    log.warning("charging", extra={"amount": Decimal("1.50"), "id": 7, "tags": {"card": "any"}})
    try:
        {}[number]
    except KeyError as error:
        raise Declined(f"the bank refuses {number}") from error
