"""Messages that a pattern keeps as state."""

import msgspec

from postroad.core.runs.delivery import Delivery


class Kept(msgspec.Struct, array_like=True, gc=False):
    """A message as it came, so that later code decodes it like any other."""

    rank: int | str  # its place among the others
    id: str
    channel: str
    type: str
    source: str
    message_key: str | None
    version: int
    body: bytes | None
    content_type: str | None
    encoded_headers: str | None

    @staticmethod
    def pack(rank: int | str, it: Delivery) -> bytes:
        identity = it.id, it.channel, it.type, it.source, it.message_key
        return _pack(Kept(rank, *identity, it.version, it.body, it.content_type, it.encoded_headers))

    @staticmethod
    def unpack(value: bytes) -> "Kept":
        return _unpack(value)

    def as_delivery(self, current: Delivery) -> Delivery:
        fields = msgspec.structs.asdict(self)
        del fields["rank"]
        return msgspec.structs.replace(current, **fields)


_pack = msgspec.msgpack.Encoder().encode
_unpack = msgspec.msgpack.Decoder(Kept).decode
