"""Two changes to pika's behaviour for which it has no option.

This is the only module that depends on pika's internals. pyproject.toml limits pika to the minor version
that it was tested with, and tests/brokers/test_pika.py fails if those internals change.
"""

import pika
from pika import frame
from pika.channel import Channel


class UnreadableProperties(pika.BasicProperties):
    """Takes the place of properties that pika cannot decode, and keeps their bytes."""

    def __init__(self, header_frame: bytes, reason: str) -> None:
        super().__init__()
        self.header_frame, self.reason = header_frame, reason


class Connection(pika.SelectConnection):
    """Delivers a message whose properties cannot be decoded, so that it can become a dead letter.

    pika would reject the message without requeueing it, and the broker would drop it.
    """

    def _on_data_available(self, data_in: bytes) -> None:
        # `bytes_received` counts the frames decoded so far, so it tells where in the buffer each one ends.
        self._buffer_start, self._frame_end = self.bytes_received, 0
        super()._on_data_available(data_in)

    def _process_frame(self, frame_value: frame.Frame | frame.ProtocolHeader) -> None:
        start, self._frame_end = self._frame_end, self.bytes_received - self._buffer_start
        if isinstance(frame_value, frame.Header) and frame_value.decode_error:
            raw = bytes(self._frame_buffer[start : self._frame_end])
            frame_value.properties = UnreadableProperties(raw, str(frame_value.decode_error))
            frame_value.decode_error = None
        super()._process_frame(frame_value)


def disable_cancel(channel: Channel) -> None:
    """Make the channel close without cancelling its consumers first.

    A quorum queue at once requeues the deliveries that cross a cancel, and so puts them ahead of the older
    messages that the consumer still holds. Closing without a cancel requeues all of them in order.
    """
    vars(channel)["basic_cancel"] = lambda *_, **__: None
