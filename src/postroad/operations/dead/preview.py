"""Counts what a bulk action would apply to, so that an operator can confirm exactly that."""

import hashlib
from collections import Counter
from datetime import timedelta

import msgspec

from postroad.operations.access import Access
from postroad.operations.dead.selection import Scan, Selection, cause_of, group_of
from postroad.operations.directory import Directory
from postroad.operations.timestamps import to_datetime
from postroad.stores.admin.dead_letters import StoredLetter

_CAUSES_SHOWN = 20


class Cause(msgspec.Struct):
    """Some of the letters in a `Preview`.

    Attributes:
        subscription: The subscription's name.
        reason: Why the letters died.
        cause: The first line of their error, without its ids and amounts.
        count: How many letters there are.
    """

    subscription: str
    reason: str
    cause: str
    count: int


class Preview(msgspec.Struct):
    """What a retry or a discard would apply to.

    Attributes:
        count: How many letters match.
        causes: The 20 most frequent causes.
        reasons: How many letters match, by reason.
        selection: The selection to act on. It leaves out any letter that dies after this preview.
        fingerprint: The same for two previews only if they have the same letters, unchanged.
    """

    count: int
    causes: list[Cause]
    reasons: dict[str, int]
    selection: Selection
    fingerprint: str


def read_preview(access: Access, selection: Selection) -> Preview:
    counts, reasons, latest, digest = Counter[str](), Counter[str](), 0.0, hashlib.sha256()
    examples: dict[str, StoredLetter] = {}
    for batch in Scan(access, selection).batches():
        for letter in batch:
            examples.setdefault(group := group_of(letter), letter)
            counts[group] += 1
            reasons[letter.reason] += 1
            latest = max(latest, letter.died_at)
            digest.update(f"{letter.ref} {letter.died_at}\n".encode())
    with access.reader() as reader:
        directory = Directory(reader)
    causes = []
    for group, count in counts.most_common(_CAUSES_SHOWN):
        example = examples[group]
        cause = cause_of(example.error) if count > 1 else example.error
        causes.append(Cause(directory.name(example.subscription), example.reason, cause, count))
    until = to_datetime(latest) + timedelta(microseconds=1)  # The conversion may have rounded down.
    pinned = msgspec.structs.replace(selection, until=until)
    return Preview(counts.total(), causes, dict(reasons), pinned, digest.hexdigest()[:16])
