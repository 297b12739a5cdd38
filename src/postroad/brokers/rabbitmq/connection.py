"""Where Postroad departs from pika. All that rests on its private methods is here."""

from collections.abc import Sequence
from typing import cast

import pika
from pika import exceptions, frame, spec

_CONTENT, _DELIVER = (frame.Header, frame.Body), spec.Basic.Deliver


class UnreadableProperties(pika.BasicProperties):
    """Stands in for properties that pika cannot decode."""

    def __init__(self, header_frame: bytes, why: str) -> None:
        super().__init__()
        self.header_frame, self.why = header_frame, why


class Connection(pika.SelectConnection):
    def _on_data_available(self, data_in: bytes) -> None:
        self._buffer_start, self._frame_end = self.bytes_received, 0
        super()._on_data_available(data_in)

    def _process_frame(self, frame_value: frame.Frame | frame.ProtocolHeader) -> None:
        """Hands over a message with undecodable properties, which pika would make the broker drop."""
        start, self._frame_end = self._frame_end, self.bytes_received - self._buffer_start
        if isinstance(frame_value, frame.Header) and frame_value.decode_error:
            raw = bytes(self._frame_buffer[start : self._frame_end])
            frame_value.properties = UnreadableProperties(raw, str(frame_value.decode_error))
            frame_value.decode_error = None
        # No callback is ever registered for a delivery's frames, and looking for one is slow.
        if isinstance(frame_value, _CONTENT) or type(getattr(frame_value, "method", None)) is _DELIVER:
            self._deliver_frame_to_channel(cast(frame.Frame, frame_value))
        else:
            super()._process_frame(frame_value)

    def _output_marshaled_frames(self, marshaled_frames: Sequence[bytes]) -> None:
        """A small message's three frames go as one write."""
        super()._output_marshaled_frames(
            [b"".join(marshaled_frames)] if len(marshaled_frames) <= 3 else marshaled_frames
        )

    def _close_channels(self, reply_code: int, reply_text: str) -> None:
        """Skip to closing the connection, which ends its channels in one step.

        pika would cancel each consumer first. Deliveries that cross a cancel go back to a quorum
        queue at once, and so ahead of the older ones that the consumer still holds.
        """
        self._channels.clear()

    def abort(self) -> None:
        if not self.is_closed:
            self._terminate_stream(exceptions.StreamLostError("the broker did not answer a close"))
