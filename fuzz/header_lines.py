"""Headers and a body as one input: a line for each header, an empty line, and the body."""

from collections.abc import Mapping


def joined(headers: Mapping[str, str], body: bytes) -> bytes:
    return "".join(f"{name}: {value}\n" for name, value in headers.items()).encode() + b"\n" + body


def split(content: bytes) -> tuple[list[tuple[bytes, bytes]], bytes]:
    head, _, body = content.partition(b"\n\n")
    return [line.partition(b": ")[::2] for line in head.split(b"\n")], body
