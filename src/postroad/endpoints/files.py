"""A whole file as a message, and the digest from which Postroad derives ids and file names."""

import hashlib
from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass
class File:
    """The base class for a message that is a whole file.

    Extend it with a `@document` dataclass of your own, and give that to `FolderSource` or `FolderSink`.

    Attributes:
        name: The file's name, without its folder.
        content: The file's bytes.
    """

    name: str
    content: bytes


@dataclass
class Attachment(File):
    """The base class for a message that is a whole file from a mail. Extend it as you would `File`.

    Attributes:
        sender: The address in the mail's `From`, in lower case.
        subject: The mail's subject.
    """

    sender: str
    subject: str


def matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name.lower(), pattern.lower())


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]
