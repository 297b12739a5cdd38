"""Answers a workflow's calls from its record, and makes them for real once the record is used up."""

import inspect
import os
import sys
import types
from asyncio import CancelledError
from collections import deque
from collections.abc import Callable, Coroutine, Generator, Sequence
from types import FrameType
from typing import Any, NamedTuple

from postroad.core.errors import InvalidMessage
from postroad.core.messages.envelope import Envelope
from postroad.core.messages.outgoing import SendOptions
from postroad.core.messages.types import is_message, message_type, type_named
from postroad.core.runs.signals import Reject
from postroad.core.serialization.canonical import same_content
from postroad.core.serialization.comparison import difference
from postroad.patterns.workflows.inspection import is_compensating
from postroad.patterns.workflows.record import Call, CallKind, Entry, Recorded, Result

PAUSE = object()  # what the function's coroutine yields when it has to wait


class Intent(NamedTuple):
    """A call as the function makes it."""

    kind: CallKind
    messages: Sequence[object] = ()
    options: SendOptions = {}  # noqa: RUF012 (it is never changed)
    receives: Sequence[str] = ()
    due: float | None = None  # when it ends or times out

    def __str__(self) -> str:
        names = [each.type if isinstance(each, Envelope) else type(each).__name__ for each in self.messages]
        return _described(self.kind, names, [_class_name(each) for each in self.receives])


class Place(NamedTuple):
    line: str
    is_compensating: bool
    may_be_compensating: bool  # any other `except` block may as well be a fallback


Perform = Callable[[Intent, Place], Call]


class Replay:
    def __init__(self, name: str) -> None:
        self.entries: deque[Entry] = deque()  # that the function has yet to reach
        self.position = 0  # how many it has passed
        self.stamp = ""  # of the last result among those
        self.stamp_position = 0
        self.now = 0.0
        self.perform: Perform | None = None  # None while its calls must have no effect
        self.fault: BaseException | None = None  # ends the step, and the function cannot catch it
        self.outermost: FrameType | None = None
        # The coroutines made since the last call, with their line numbers.
        self.waits: list[tuple[Coroutine[Any, Any, Any], int]] = []
        self._name = name
        self._calls = 0

    def refuse(self, error: BaseException) -> None:
        if self.perform:
            self.fault, self.perform = error, None

    def place(self) -> Place:
        """Where the workflow's own code is."""
        frame = sys._getframe()
        while frame.f_back and frame is not self.outermost and _is_library(frame):
            frame = frame.f_back
        line, error = f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}", sys.exception()
        is_certain = isinstance(error, CancelledError) or is_compensating(frame, self.outermost)
        return Place(line, is_certain, is_certain or error is not None)

    def check_awaited(self) -> None:
        """A forgotten `await` would otherwise skip a step."""
        for wait, line in self.waits:
            if inspect.getcoroutinestate(wait) == inspect.CORO_CREATED:
                wait.close()
                self.refuse(Reject(f"{self._name} does not await its call at line {line}: add `await`"))
        self.waits.clear()

    def call(self, intent: Callable[[], Intent]) -> Call | None:
        """None if the call has no effect. An invalid one is a fault, as a replay could not repeat it."""
        self.check_awaited()
        if self.perform is None:
            return None
        self._calls += 1
        try:
            call = self._recorded(intent()) if self.entries else self.perform(intent(), self.place())
        except Exception as error:
            self.refuse(self.at_this_step(error))
            return None
        self.position += 1
        return call

    def at_this_step(self, error: Exception) -> Exception:
        if type(error) not in (InvalidMessage, Reject, TypeError):
            return error
        return Reject(f"step {self._calls} of {self._name}, at {self.place().line}: {error}")

    def _recorded(self, intent: Intent) -> Call:
        call = self.entries.popleft()
        assert isinstance(call, Call)
        is_alike = (intent.kind, len(intent.messages)) == (call.kind, len(call.messages))
        if not is_alike or bool(call.receives) != bool(set(call.receives).intersection(intent.receives)):
            raise Reject(_mismatch(f"the code has `{intent}`", call))
        for message, recorded in zip(intent.messages, call.messages, strict=True):
            if (change := _change(message, recorded)) is not None:
                raise Reject(_mismatch(f"the code has `{intent}`{change}", call))
        return call

    @types.coroutine
    def result(self) -> Generator[object, None, Result]:
        while self.perform is None or not self.entries:
            yield PAUSE
        return self.take_result()

    def take_result(self) -> Result:
        result = self.entries.popleft()
        assert isinstance(result, Result)
        self.stamp, self.stamp_position, self.now = result.stamp, self.position, result.at
        self.position += 1
        return result

    def ended_early(self, how: str) -> Reject:
        call = self.entries[0]
        assert isinstance(call, Call)
        return Reject(f"step {self._calls + 1} of {self._name}: {_mismatch(f'the code {how}', call)}")


def _is_library(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("postroad.", "asyncio."))


def _mismatch(now: str, call: Call) -> str:
    was = _described(
        call.kind, [_class_name(each.type) for each in call.messages], list(map(_class_name, call.receives))
    )
    return (
        f"{now}, and the record has `{was}`. Restore the code for workflows that have begun, with "
        "version= and flow.version, and retry this letter. If the code is unchanged, it depends on the "
        "clock, chance or the order of a set. To give the workflow up, cancel its conversation"
    )


def _change(message: Any, recorded: Recorded) -> str | None:
    """None if it is the recorded message. Values are not quoted, as they may be sensitive."""
    if isinstance(message, Envelope):
        is_same = message.type == recorded.type and same_content(message.body, recorded.content)
        return None if is_same else " with another body"
    if not is_message(type(message)) or (declared := message_type(type(message))).name != recorded.type:
        return ""
    earlier = recorded.decode(declared)
    if earlier == message or not difference(message, earlier):
        return None
    changed = [
        name for name in declared.json_names if getattr(message, name, None) != getattr(earlier, name, None)
    ]
    return f" with another `{changed[0]}`" if changed else " with other values"


def _described(kind: str, sent: Sequence[str], received: Sequence[str]) -> str:
    count = f"{len(sent):,} " if kind == "gather" else ""
    return f"{kind} {count}{', '.join(list(dict.fromkeys(sent))[:3])}{' | '.join(received)}".strip()


def _class_name(name: str) -> str:
    declared = type_named(name)
    return declared.cls.__name__ if declared else name
