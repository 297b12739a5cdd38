"""The text by which a message refers to a claim check's blob."""

import re
from collections.abc import Iterable

PREFIX = "postroad-blob:sha256:"

REFERENCE = re.compile(f"{PREFIX}([0-9a-f]{{64}})")
_MENTION = re.compile(REFERENCE.pattern.encode())


def mentioned_in(contents: Iterable[bytes]) -> set[str]:
    """The checksums of the blobs that these bodies, headers or states refer to."""
    return {checksum.decode() for content in contents for checksum in _MENTION.findall(content)}
