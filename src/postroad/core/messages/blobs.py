"""How a message refers to a claim check's blob."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from postroad.core.serialization.members import walk

PREFIX = "postroad-blob:sha256:"

REFERENCE = re.compile(f"{PREFIX}([0-9a-f]{{64}})")
_MENTION = re.compile(REFERENCE.pattern.encode())


@dataclass(frozen=True)
class Blob:
    """A message field that refers to content in a `ClaimCheck`. Equal content gives equal blobs.

    Attributes:
        reference: `postroad-blob:sha256:` and the content's checksum. It is never a path.
        size: The content's size in bytes.
    """

    reference: str
    size: int


def hidden_references(message: object, body: bytes) -> list[str]:
    """The message's references that its body does not have as text."""
    references = {each.reference for each, _ in walk(message) if isinstance(each, Blob)}
    return sorted(references - {PREFIX + each for each in mentioned_in([body])})


def mentioned_in(contents: Iterable[bytes]) -> set[str]:
    """The checksums of the blobs that these bodies, headers or states refer to."""
    return {checksum.decode() for content in contents for checksum in _MENTION.findall(content)}
