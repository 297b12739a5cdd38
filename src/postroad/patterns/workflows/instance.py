"""One workflow during one step: gives the function what it waited for, and stores what it does next."""

import contextvars
from asyncio import CancelledError
from typing import Protocol

import msgspec

from postroad.core.errors import InvalidMessage
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.envelope import Envelope
from postroad.core.messages.headers import propagated_headers
from postroad.core.messages.ids import new_id
from postroad.core.messages.outgoing import CLEANUP, REPLY_TO, Outgoing, add_headers, prepare
from postroad.core.messages.replies import TOKEN, Fault, Requester, fault_for
from postroad.core.messages.types import message_type, type_named
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.patterns.instances import FINISHED, INSTANCE
from postroad.patterns.open_state import PendingTimer, Suspension, WorkflowState
from postroad.patterns.stateful import ABORT, CANCEL, TIMER, with_headers
from postroad.patterns.workflows.cache import ExecutionCache
from postroad.patterns.workflows.execution import Ended, Execution
from postroad.patterns.workflows.record import Call, Entry, Record, Recorded, Result, ResultKind
from postroad.patterns.workflows.replay import Intent, Place

MAX_STEPS = 25_000  # calls, where each request of a `gather` counts
MAX_RECORD = 64 * 1024 * 1024
MAX_UNRECEIVED = 1000

UNRECEIVED = "postroadunreceived"  # the header of a message that an ended workflow has sent back
REPLY = "reply"  # with an index after it, the part of the state that has a reply to a `gather`

_read_message = msgspec.json.Decoder(Recorded).decode


class Definition(Protocol):
    """The workflow's subscription."""

    name: str
    version: int
    cache: ExecutionCache
    received: set[str]

    def own_restart(self, key: str, result: object) -> Recorded | None: ...

    def begin(self, key: str, state: WorkflowState, first: Result) -> Execution: ...

    def private_channel(self, work: UnitOfWork) -> str: ...

    def start_timer(self, work: UnitOfWork, due: float, name: str = ...) -> Outgoing: ...

    def follow_cancellation(self, work: UnitOfWork) -> None: ...


class Instance:
    def __init__(self, definition: Definition, work: UnitOfWork, state: WorkflowState) -> None:
        self._definition, self._work, self._state = definition, work, state
        self._record = Record(work, state)
        self._trigger = work.delivery
        state.provenance.add(work)
        # Whatever message has woken it, the workflow acts on behalf of the one that began it.
        work.delivery = msgspec.structs.replace(
            with_headers(work.delivery, state.headers),
            correlation_id=state.correlation_id,
            hops=state.hops,
            tenant=state.tenant,
            priority=state.priority,
        )
        work.propagated = propagated_headers(work.delivery, work.scope.propagate)

    async def start(self) -> None:
        await self._resume("messages", [Recorded.arrived(self._trigger)], is_new=True)

    async def retry(self) -> None:
        """Run a failed workflow again, since its code may have been fixed."""
        self._state.failed_at = None
        for part, value in (await self._work.get_all_state()).items():
            self._work.set_state(part, None if part == FINISHED else value)
        await self._run(is_new=True)

    async def take_reply(self, request: str) -> None:
        call, _, index = request.partition(".")
        suspension, work, reply = self._state.suspension, self._work, Recorded.arrived(self._trigger)
        if not suspension or call != str(self._state.length - 1) or not index.isdecimal():
            return work.skip()
        if suspension.requests == 1:
            return await self._resume("messages", [reply])
        earlier = await work.get_state(reply_part(index))
        # The first reply is final. A fault can be replaced, since an operator's retry may succeed.
        if earlier and _read_message(earlier).type != message_type(Fault).name:
            return work.skip()
        suspension.replies += not earlier
        if suspension.replies < suspension.requests:
            work.set_state(reply_part(index), msgspec.json.encode(reply))
            return self._save()
        replies = await self._take_replies()
        replies[int(index)] = reply
        return await self._resume("messages", replies)

    async def _take_replies(self) -> list[Recorded | None]:
        assert self._state.suspension
        parts = [reply_part(index) for index in range(self._state.suspension.requests)]
        stored = await self._work.get_states(parts) if self._state.suspension.replies else [None] * len(parts)
        for part, value in zip(parts, stored, strict=True):
            if value:
                self._work.set_state(part, None)
        return [_read_message(value) if value else None for value in stored]

    async def take_timer(self) -> None:
        suspension = self._state.suspension
        if not (suspension and suspension.timer and suspension.timer.id == self._trigger.id):
            return self._work.skip()
        suspension.timer = None
        call, replies = await self._give_up()
        return await (
            self._resume("messages", replies) if call.kind == "gather" else self._resume("timeout", [])
        )

    async def _give_up(self, withdraws: bool = True) -> tuple[Call, list[Recorded | None]]:
        """Withdraw the requests that have no reply."""
        [call] = await self._record.since(self._state.length - 1)
        assert isinstance(call, Call)
        replies = await self._take_replies()
        self._work.abandon(
            (sent.id, self._token(self._state.length - 1, index))
            for index, sent in enumerate(call.messages)
            if withdraws and not replies[index]
        )
        return call, replies

    async def take_message(self) -> None:
        state, message = self._state, Recorded.arrived(self._trigger)
        if state.suspension and message.type in state.suspension.receives:
            return await self._resume("messages", [message])
        if len(state.inbox) >= MAX_UNRECEIVED:
            self._work.delivery, self._work.outgoing = self._trigger, []
            full = f"the workflow {self._work.key!r} has {MAX_UNRECEIVED:,} messages that it has not received"
            return self._work.dead_letter("unmet", f"{full}: retry this one when it has caught up")
        state.inbox.append((message.type, self._trigger.message))
        self._work.set_state(inbox_part(self._trigger.message), msgspec.json.encode(message))
        return self._save()

    async def cancel(self) -> None:
        self._state.is_cancelled = True
        if result := await self._available_result():
            await self._resume(*result)
        else:
            self._save()

    async def _available_result(self) -> tuple[ResultKind, list[Recorded | None]] | None:
        """What ends the current wait at once, if anything does."""
        state, suspension = self._state, self._state.suspension
        assert suspension
        if state.is_cancelled and not suspension.is_shielded:
            state.is_cancelled, state.was_cancelled = False, True
            await self._give_up(withdraws=not suspension.is_kept)
            return "cancelled", []
        for name, number in state.inbox:
            if name in suspension.receives:
                state.inbox.remove((name, number))
                message = _read_message(await self._work.get_state(inbox_part(number)) or b"")
                self._work.set_state(inbox_part(number), None)
                return "messages", [message]
        return None if suspension.requests or suspension.receives or suspension.timer else ("messages", [])

    async def _resume(self, kind: ResultKind, messages: list[Recorded | None], is_new: bool = False) -> None:
        self._end_wait(kind, messages)
        await self._run(is_new)

    def _end_wait(self, kind: ResultKind, messages: list[Recorded | None]) -> Result:
        if self._state.suspension and self._state.suspension.timer:
            self._work.cancel(self._state.suspension.timer.id)
        self._state.suspension = None
        self._record.append(result := Result(kind, messages, self._work.scope.now(), new_id()))
        return result

    async def _run(self, is_new: bool) -> None:
        try:
            ended = await self._advance()
            while ended and (first := self._definition.own_restart(self._work.key, ended.result)):
                ended = await self._restart(first)
        except Reject as error:
            if self._trigger.type not in (CANCEL, ABORT):
                raise
            ended = Ended(error=error)  # Even a workflow that cannot be replayed can be given up.
        if ended:
            return await self._end(ended)
        if is_new:
            self._definition.follow_cancellation(self._work)
        return self._save()

    async def _advance(self) -> Ended | None:
        execution, entries = await self._execution()
        # The application's `on_send` hooks run in the step's context, and not in the function's.
        context, work = contextvars.copy_context(), self._work

        def perform(intent: Intent, place: Place) -> Call:
            earlier = len(work.outgoing)
            try:
                return context.run(self._perform, intent, place)
            except Exception:
                del work.outgoing[earlier:]
                raise

        try:
            while not (ended := execution.advance(entries, perform)):
                if (result := await self._available_result()) is None:
                    self._definition.cache.keep(work.key, execution, self._state)
                    break
                entries = [self._end_wait(*result)]
        except BaseException:
            execution.close()
            raise
        return ended

    async def _restart(self, first: Recorded) -> Ended | None:
        """Begin a new record. The messages that it has not received stay, and so does its requester."""
        state = self._state
        if state.is_cancelled:
            return Ended(error=CancelledError())
        if not any(isinstance(each, Result) for each in await self._record.since(1)):
            raise Reject(f"{self._definition.name} begins again without having waited: add a flow.sleep")
        self._record.clear()
        state.id, state.version, state.is_restarted = new_id(), self._definition.version, True
        self._end_wait("messages", [first])
        return await self._advance()

    async def _execution(self) -> tuple[Execution, list[Entry]]:
        """A run of the function, and the entries that it has yet to see."""
        if cached := self._definition.cache.take(self._work.key):
            replay = cached.replay
            entries = await self._record.since(replay.stamp_position)
            # Its last step may not have committed, and another worker may have gone on from there.
            is_recorded = entries and isinstance(entries[0], Result) and entries[0].stamp == replay.stamp
            if is_recorded and replay.position <= self._state.length:
                return cached, entries[replay.position - replay.stamp_position :]
            cached.close()
        first, *entries = await self._record.since(0)
        assert isinstance(first, Result)
        return self._definition.begin(self._work.key, self._state, first), entries

    def _perform(self, intent: Intent, place: Place) -> Call:
        state, work = self._state, self._work
        is_cleanup = place.may_be_compensating or state.was_cancelled
        state.steps += max(1, len(intent.messages))
        if not state.was_cancelled and (state.steps > MAX_STEPS or state.size > MAX_RECORD):
            raise Reject(
                f"its record is at the limit of {MAX_STEPS:,} steps or 64 MiB: split the work among several "
                "workflows, and keep large data elsewhere"
            )
        if unknown := set(intent.receives) - self._definition.received:
            raise Reject(f"it does not subscribe to {min(unknown)!r}: add that class to its receives=[...]")
        sent = [work.send(message, intent.options) for message in intent.messages]
        for index, each in enumerate(sent):
            if is_cleanup:
                add_headers(each, {CLEANUP: True})
            if intent.kind != "send":
                self._address(each, index, intent)
        if intent.kind != "send":
            is_shielded = not intent.receives and (
                place.is_compensating or (state.was_cancelled and bool(sent))
            )
            state.suspension = Suspension(
                str(intent), place.line, None, len(sent), 0, list(intent.receives), is_shielded, is_cleanup
            )
            if intent.due is not None and (sent or intent.kind != "gather"):
                state.suspension.timer = PendingTimer(
                    self._definition.start_timer(work, intent.due).id, intent.due
                )
        self._record.append(call := Call(intent.kind, list(map(Recorded.of, sent)), list(intent.receives)))
        return call

    def _address(self, request: Outgoing, index: int, intent: Intent) -> None:
        if request.kind == "event":
            raise InvalidMessage(f"{request.type} is an event, which has no one replier: use flow.send")
        if intent.options.get("reply_to") or (index and intent.options.get("id")):
            raise InvalidMessage("a request takes no reply_to=, and several take no id=")
        token = self._token(self._state.length, index)
        add_headers(request, {REPLY_TO: self._definition.private_channel(self._work), TOKEN: token})

    def _token(self, entry: int, index: int) -> str:
        return Requester(self._work.key, self._state.id, f"{entry}.{index}").token()

    def _save(self) -> None:
        self._work.set_state(INSTANCE, msgspec.json.encode(self._state), label="workflow")

    async def _end(self, ended: Ended) -> None:
        work, is_cancelled = self._work, isinstance(ended.error, CancelledError)
        self._state.provenance.close(work)
        if ended.error is None:
            try:
                work.send_result(ended.result)
            except InvalidMessage as error:
                raise Reject(f"{self._definition.name} must return a message or None: {error}") from None
            work.answer()
            await self._send_back_unreceived()
        elif is_cancelled:
            name = f"{work.scope.bus}/{self._definition.name}"
            for fault in fault_for(
                (await self._history())[0], work.scope.bus, name, "cancelled", "cancelled"
            ):
                add_headers(work.add(fault), {CLEANUP: True})
            if self._state.is_aborted:  # Their conversation goes on, so nobody has withdrawn them.
                await self._send_back_unreceived()
        if ended.error is None or is_cancelled:
            work.clear_state()
        else:
            await self._fail(ended.error)
        work.set_state(FINISHED, b"1", keep=work.scope.retention)

    async def _send_back_unreceived(self) -> None:
        """Queue the messages in its inbox again. They then count as late, instead of being lost."""
        work = self._work
        for _, number in self._state.inbox:
            stored = await work.get_state(inbox_part(number)) or b""
            work.add(sent_back(stored, self._definition.private_channel(work), work.scope.bus, work.delivery))

    async def _fail(self, error: BaseException) -> None:
        """What it has sent stands, as that may be its compensation. The record is kept for a retry."""
        work, keep = self._work, self._work.scope.retention
        history = await self._history()
        work.delivery, work.earlier_messages = history[0], history[1:]
        work.fail(error)
        parts = await work.get_all_state() | {
            write.part: write.value for write in work.writes if write.part and write.key == work.key
        }
        self._state.failed_at = identity(self._trigger)
        for part, value in (parts | {INSTANCE: msgspec.json.encode(self._state)}).items():
            work.set_state(part, value, keep=keep)
        work.set_cancel_notice(None)

    async def _history(self) -> list[Delivery]:
        """Every message of the record. The first has the return address."""
        entries = await self._record.since(0)
        return [each.as_delivery(self._work.delivery) for entry in entries for each in entry.messages if each]


def sent_back(stored: bytes, channel: str, bus: str, cause: Delivery) -> Outgoing:
    """A message from a workflow's inbox, addressed to its subscription again."""
    message = _read_message(stored)
    declared = type_named(message.type)
    envelope = Envelope(
        id=message.id,
        channel=channel,
        type=message.type,
        source=bus,
        body=message.content,
        content_type=declared.codec.content_type if declared else None,
        version=message.version,
        headers={UNRECEIVED: True},
    )
    outgoing = prepare(envelope, bus, {}, cause)
    outgoing.scope, outgoing.kind, outgoing.local = f"unreceived {new_id()}", "command", True
    return outgoing


def identity(delivery: Delivery) -> str:
    """An operator's edit keeps a message's position, but a timer may share another's."""
    return f"{delivery.position} {delivery.id if delivery.type == TIMER else delivery.channel}"


def reply_part(index: int | str) -> str:
    return f"{REPLY} {index}"


def inbox_part(message: int) -> str:
    return f"unreceived {message}"
