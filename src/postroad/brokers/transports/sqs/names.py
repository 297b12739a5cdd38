"""The names of the queues that Postroad creates, and the forms in which `bind` may name existing ones."""

import hashlib
import re

from postroad import DeclarationError
from postroad.brokers import Queue
from postroad.brokers.protocol import Place

FIFO = ".fifo"

_MAX_QUEUE = 80 - len(FIFO)
_UNSAFE = re.compile(r"[^\w-]", re.ASCII)
_PLACE = re.compile(r"(arn:[\w-]+:(?P<service>\w+):(?P<region>[\w-]+):\d+:)?[\w-]{1,256}(\.fifo)?", re.ASCII)


def queue_name(prefix: str, reader: str, is_fifo: bool = True) -> str:
    """A name that SQS refuses is cut to fit, and a digest keeps it apart from similar ones."""
    name = f"{prefix}-{reader}"
    if len(name) > _MAX_QUEUE or _UNSAFE.search(name):
        digest = hashlib.sha256(name.encode()).hexdigest()[:12]
        name = f"{_UNSAFE.sub('-', name)[: _MAX_QUEUE - len(digest) - 1]}-{digest}"
    return name + FIFO if is_fifo else name


def name_in(arn: str) -> str:
    return arn.rpartition(":")[2]


def check_place(place: Place, region: str) -> None:
    found = _PLACE.fullmatch(place.name)
    service = "sqs" if isinstance(place, Queue) else "sns"
    if not found or found["service"] not in (None, service):
        raise DeclarationError(
            f"{place} is no name on {service.upper()}: give an ARN, or a name of letters, digits, - and _, "
            f"which may end in {FIFO}"
        )
    if found["region"] not in (None, region):
        raise DeclarationError(f"{place} is not in {region}: bind it with broker='sqs://{found['region']}'")
