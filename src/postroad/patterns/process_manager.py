"""Process manager (saga): a class with one stored instance per key, advanced by its `@step` methods."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple, TypeVar, Unpack, overload

import msgspec

from postroad.core import limits
from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError, InvalidMessage, PostroadError
from postroad.core.handlers.functions import Function, union_members
from postroad.core.handlers.options import HandlerOptions, Options
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.outgoing import REPLY_TO, SendOptions, add_headers, prepare
from postroad.core.messages.replies import TOKEN, Done, Fault, Requester
from postroad.core.messages.types import message_type
from postroad.core.runs.settlement import CANCEL_NOTICE
from postroad.core.runs.signals import Reject
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.core.serialization.codecs import json_codec, json_names
from postroad.core.serialization.round_trip import RoundTrip
from postroad.core.subscriptions.inputs import Filtered, Inputs
from postroad.patterns.instances import AWAITED, FINISHED, INSTANCE, IfNoInstance, InstancePattern, OnLate
from postroad.patterns.open_state import Compensation, InstanceState, PendingTimer
from postroad.patterns.stateful import (
    Abort,
    Cancel,
    Getter,
    Selector,
    Timer,
    correlation_key,
    is_private_channel,
)
from postroad.patterns.tenants import admit_tenant

Method = TypeVar("Method", bound=Callable[..., Any])

_read_instance = msgspec.json.Decoder(InstanceState).decode


class _StepOptions(NamedTuple):
    starts: bool
    finishes: bool
    timer: bool
    reply: bool
    by: Selector | None
    if_missing: IfNoInstance


@overload
def step(method: Method, /) -> Method: ...


@overload
def step(
    *,
    starts: bool = False,
    finishes: bool = False,
    timer: bool = False,
    reply: bool = False,
    by: Selector | None = None,
    if_missing: IfNoInstance = "wait",
) -> Callable[[Method], Method]: ...


def step(
    method: Any = None,
    /,
    *,
    starts: bool = False,
    finishes: bool = False,
    timer: bool = False,
    reply: bool = False,
    by: Selector | None = None,
    if_missing: IfNoInstance = "wait",
) -> Any:
    """Mark a method of a `@bus.process` class as a step. Use it as `@step` or `@step(...)`.

    The parameter after `self` selects the messages that the step handles. Other parameters are injected as
    for a handler, and one may be a `Process`. Messages that the step returns are sent.

    Args:
        method: The method, sync or async. Omit it when giving options.
        starts: Create the instance if it does not exist yet.
        finishes: End the instance after this step.
        timer: The step takes no message, and runs when a timer from `Process.set_timer` fires.
        reply: The step takes only replies to `Process.request`, and does not subscribe to its type's channel.
        by: Selects the instance's key from this step's message, instead of the process's `by`.
        if_missing: What becomes of the message if its instance has not started or has finished. By default
            it waits for the start, or is late. `"ignore"` drops it.

    Returns:
        The method unchanged, or a decorator if no method was given.
    """

    def mark(call: Any) -> Any:
        call.postroad_step = _StepOptions(starts, finishes, timer, reply, by, if_missing)
        return call

    return mark if method is None else mark(method)


class _Step:
    def __init__(self, name: str, method: Any) -> None:
        self.name = name
        self.options: _StepOptions = method.postroad_step
        self.function = Function(method, 1 if self.options.timer else 2)
        self.takes = () if self.options.timer else union_members(self.function.takes)
        self.process_parameters = self.function.claim_parameters(Process)


class Process:
    """Controls the process instance from inside a step. A step gets it by annotating a parameter.

    Everything that it does takes effect with the step's commit.

    Attributes:
        is_finished: Whether `finish` or `abort` has been called in this step.
        is_aborted: Whether `abort` has.
    """

    def __init__(self, manager: "ProcessManager", work: UnitOfWork, instance: InstanceState) -> None:
        self._manager, self._work, self._instance = manager, work, instance
        self.is_finished = self.is_aborted = False

    @property
    def key(self) -> str:
        """The instance's correlation key."""
        return self._work.key

    def set_timer(self, step: Callable[..., Any], after: Duration) -> None:
        """Schedule a timer step, unless the instance finishes first. Setting it again reschedules it.

        Args:
            step: A method marked with `@step(timer=True)`, such as `self.unpaid`.
            after: The delay, in seconds or as a `timedelta`.

        Raises:
            DeclarationError: `step` is not a timer step, or `after` is not a duration.
        """
        self.cancel_timer(step)
        due = self._work.delivery.claimed_at + seconds("after=", after, DeclarationError)
        name = self._manager.timer_name(step)
        self._instance.timers[name] = PendingTimer(self._manager.start_timer(self._work, due, name).id, due)

    def cancel_timer(self, step: Callable[..., Any]) -> None:
        """Cancel a timer. This does nothing if the timer is not set.

        Args:
            step: A method marked with `@step(timer=True)`.

        Raises:
            DeclarationError: `step` is not a timer step.
        """
        if timer := self._instance.timers.pop(self._manager.timer_name(step), None):
            self._work.cancel(timer.id)

    def request(self, message: object, **options: Unpack[SendOptions]) -> str:
        """Send a request whose reply or `Fault` comes back to this instance. The reply needs no key.

        Args:
            message: The request.
            **options: See `SendOptions`.

        Returns:
            The request's id.

        Raises:
            InvalidMessage: The message or an option is invalid.
        """
        request = self._work.send(message, options)
        add_headers(request, {REPLY_TO: self._manager.private_channel(self._work), TOKEN: self._token()})
        self._instance.requests.append(request.id)
        return request.id

    def _token(self) -> str:
        """A request that follows an abort has another, so that it is not withdrawn with the earlier ones."""
        return Requester(self.key, self._instance.id, "aborted" * self.is_aborted).token()

    def on_abort(self, message: object, **options: Unpack[SendOptions]) -> None:
        """Register a compensation: a message that undoes this step's work, and that `abort` will send.

        Args:
            message: The compensating message. It is validated now and stored with the instance.
            **options: See `SendOptions`.

        Raises:
            InvalidMessage: The message or an option is invalid.
        """
        compensation = prepare(message, self._work.scope.bus, options)
        # It undoes this step's work, so it has this step's tenant, whichever message aborts the instance.
        compensation.tenant = compensation.tenant or self._work.delivery.tenant
        self._instance.compensations.append(Compensation.of(compensation))

    def abort(self) -> None:
        """Send the compensations from `on_abort` in reverse order, and finish the instance.

        Requests that have not begun are withdrawn, and the replies to the others are dropped.
        """
        self._work.abandon((id, self._token()) for id in self._instance.requests)
        while self._instance.compensations:
            self._work.add(self._instance.compensations.pop().caused_by(self._work.delivery))
        self.is_finished = self.is_aborted = True

    def finish(self) -> None:
        """End the instance after this step, and cancel its timers."""
        self.is_finished = True


class ProcessManager(InstancePattern):
    pattern = "process"

    def __init__(
        self,
        cls: type,
        given: HandlerOptions,
        by: Selector,
        early: Duration,
        on_late: OnLate,
        across_tenants: bool,
    ) -> None:
        self._across_tenants = across_tenants
        self._cls, self._fields, self._codec = cls, set(json_names(cls)), json_codec(cls)
        self.state_class = cls
        self._round_trip = RoundTrip(cls, self._codec, is_limited=False)
        options = Options.of(cls.__name__, given)
        self.name = options.name
        methods = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
        steps = [_Step(name, member) for name, member in methods.items() if hasattr(member, "postroad_step")]
        self._timers = {each.name: each for each in steps if each.options.timer}
        self._steps = {taken: each for each in steps for taken in each.takes}
        self._check(steps)
        subscribed = [
            taken for taken, each in self._steps.items() if not each.options.reply and taken is not Fault
        ]
        inputs = Inputs(self.name, reduce(or_, subscribed), options.on)
        super().__init__([each.function for each in steps], inputs, options)
        self._keys: dict[type, Getter] = {
            taken: self.getter("by", self._steps[taken].options.by or by, [message_type(taken)])
            for taken in subscribed
        }
        self.continues_on = [
            message_type(taken).name for taken in subscribed if not self._steps[taken].options.starts
        ]
        inputs.also_take(*self._steps, Done)
        self.set_lifecycle(early, on_late)

    def _check(self, steps: list[_Step]) -> None:
        for each in steps:
            self.check_if_missing(each.options.if_missing)
        starts = [each for each in steps if each.options.starts]
        self.require(starts, "mark the step that begins it with @step(starts=True)")
        self.require(
            not any(each.options.timer or each.options.reply or Fault in each.takes for each in starts),
            "a timer or a reply cannot start a process",
        )
        self.require(
            len(self._steps) == sum(len(each.takes) for each in steps),
            "two steps take the same message: join them into one",
        )
        try:
            for taken in self._steps:
                message_type(taken)
            self._cls()
        except InvalidMessage as error:
            raise DeclarationError(f"{self.name}: {error}") from None
        except (TypeError, ValueError):
            raise DeclarationError(
                f"{self.name}: give every field a default, for new instances and those stored before it"
            ) from None

    def timer_name(self, step: Callable[..., Any]) -> str:
        for name, each in self._timers.items():
            if each.function.call is getattr(step, "__func__", step):
                return name
        raise DeclarationError(
            f"{getattr(step, '__name__', step)} is no timer: mark it with @step(timer=True)"
        )

    def decode(self, delivery: Delivery) -> Any:
        message = super().decode(delivery)
        is_also_published = type(message) in self._keys and message_type(type(message)).kind == "event"
        if is_private_channel(delivery) and is_also_published:
            raise Filtered
        return message

    def admits(self, message: Any) -> bool:
        return type(message) not in self._keys or super().admits(message)

    def key_getters(self) -> dict[str, object]:
        return {message_type(cls).name: getter for cls, getter in self._keys.items()}

    def key_of(self, delivery: Delivery, message: Any) -> str:
        if is_private_channel(delivery) or type(message) not in self._keys:
            return Requester.of(delivery).key
        return correlation_key(self._keys[type(message)](message))

    def state_parts(self, delivery: Delivery) -> Sequence[str]:
        return INSTANCE, FINISHED, AWAITED, CANCEL_NOTICE

    async def step(self, work: UnitOfWork) -> None:
        if not await self.may_proceed(work):
            return
        message, stored = work.message, await work.get_state(INSTANCE)
        instance = _read_instance(stored) if stored else None
        if type(message) is Timer:
            timer = instance.timers.pop(message.name, None) if instance else None
            if instance and timer and timer.id == work.delivery.id:
                if message.name not in self._timers:
                    raise Reject(f"{self.name} no longer has a timer step named {message.name}")
                await self._run(work, instance, self._timers[message.name])
        elif type(message) in (Cancel, Abort):
            if instance and (type(message) is Cancel or message.instance == instance.id):
                instance.provenance.add(work)
                Process(self, work, instance).abort()
                self._finish(work, instance, is_aborted=True)
            else:
                work.skip()
        elif is_private_channel(work.delivery):
            await self._take_reply(work, instance)
        elif instance:
            await self._take_message(work, instance)
        else:
            step = self._steps[type(message)]
            if await self.begins_instance(work, step.options.starts, step.options.if_missing):
                fresh = InstanceState(
                    msgspec.Raw(self._encode(self._cls())), "", id=str(work.delivery.message)
                )
                await self._take_message(work, fresh)

    async def _take_message(self, work: UnitOfWork, instance: InstanceState) -> None:
        if self._across_tenants or admit_tenant(work, instance):
            await self._run(work, instance, self._steps[type(work.message)], work.message)

    async def _take_reply(self, work: UnitOfWork, instance: InstanceState | None) -> None:
        step, asked_by = self._steps.get(type(work.message)), Requester.of(work.delivery).instance
        if instance and asked_by in ("", instance.id):
            if step:
                return await self._run(work, instance, step, work.message)
            _forget_request(instance, work.delivery)
            work.set_state(INSTANCE, msgspec.json.encode(instance), label="instance")
            return work.skip()
        is_unwanted = not step or step.options.if_missing == "ignore"
        if is_unwanted or await work.get_state(aborted_part(asked_by)):
            return work.skip()
        return self.arrives_late(work)

    def _finish(self, work: UnitOfWork, instance: InstanceState, is_aborted: bool) -> None:
        work.cancel(*(timer.id for timer in instance.timers.values()))
        instance.provenance.close(work)
        work.set_state(INSTANCE, None)
        work.set_cancel_notice(None)
        work.set_state(FINISHED, b"1", keep=work.scope.retention)
        if is_aborted:
            work.set_state(aborted_part(instance.id), b"1", keep=work.scope.retention)

    async def _run(self, work: UnitOfWork, instance: InstanceState, step: _Step, *message: Any) -> None:
        state, process = self._codec.decode(bytes(instance.state)), Process(self, work, instance)
        before = set(getattr(state, "__dict__", ()))
        _forget_request(instance, work.delivery)
        instance.provenance.add(work)
        await work.run(step.function, state, *message, given=dict.fromkeys(step.process_parameters, process))
        if step.options.finishes or process.is_finished:
            self._finish(work, instance, process.is_aborted)
            return
        if instance.correlation_id is None:
            instance.correlation_id = work.delivery.correlation_id or work.delivery.id
            self.follow_cancellation(work)
        if undeclared := set(getattr(state, "__dict__", ())) - before - self._fields:
            raise PostroadError(
                f"`{min(undeclared)}` would not be stored: declare it as a field of {self.name}"
            )
        instance.state, instance.step = msgspec.Raw(self._encode(state)), step.name
        value = msgspec.json.encode(instance)
        if len(value) > limits.MAX_BODY:
            raise Reject(f"the instance {work.key!r} is past the limit of 16 MiB: keep its data in tables")
        work.set_state(INSTANCE, value, label="instance")

    def _encode(self, state: object) -> bytes:
        """Encode and check the instance's fields, so that a bad value fails this step and not the next."""
        try:
            encoded, _ = self._round_trip.encode(state)
            limits.check_nesting(encoded)
        except Exception as error:
            raise PostroadError(
                f"the step left {self.name} with a state that misfits its fields: {error}"
            ) from None
        return encoded


def _forget_request(instance: InstanceState, reply: Delivery) -> None:
    if reply.causation_id in instance.requests:
        instance.requests.remove(reply.causation_id)


def aborted_part(instance: str) -> str:
    """The name under which a key's state records that an instance was aborted. It outlasts a restart."""
    return f"aborted {instance}"
