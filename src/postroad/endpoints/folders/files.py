"""A whole file as a message, and the names that Postroad derives for files."""

import hashlib
from dataclasses import dataclass


@dataclass
class File:
    """Extend it with a `@document` of your own, to take files whole from a folder or write them to one."""

    name: str
    content: bytes


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
