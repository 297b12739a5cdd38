"""A workflow's subscription: decides which instance each message is for, and what it means there."""

import inspect
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import msgspec

from postroad.core.durations import Duration
from postroad.core.handlers.functions import Function, union_members
from postroad.core.handlers.options import HandlerOptions, Options
from postroad.core.messages.delivery import Delivery
from postroad.core.messages.headers import propagated_headers
from postroad.core.messages.ids import new_id
from postroad.core.messages.outgoing import INHERITED_HEADERS, REPLY_TO
from postroad.core.messages.replies import TOKEN, Requester
from postroad.core.messages.types import message_type
from postroad.core.runs.settlement import CANCEL_NOTICE
from postroad.core.runs.signals import Reject, Snooze
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.core.subscriptions.inputs import Inputs
from postroad.core.subscriptions.subscription import Subscription
from postroad.patterns.instances import AWAITED, FINISHED, INSTANCE, IfNoInstance, InstancePattern, OnLate
from postroad.patterns.open_state import WorkflowState
from postroad.patterns.stateful import (
    CONTROL_TYPES,
    Abort,
    Cancel,
    Selector,
    Timer,
    correlation_key,
    is_private_channel,
)
from postroad.patterns.workflows.cache import ExecutionCache
from postroad.patterns.workflows.execution import Execution
from postroad.patterns.workflows.flow import Workflow
from postroad.patterns.workflows.inspection import received_types
from postroad.patterns.workflows.instance import UNRECEIVED, Instance, identity, reply_part
from postroad.patterns.workflows.record import Recorded, Result
from postroad.patterns.workflows.replay import Replay

_DEPLOY_RECHECK = 2.0  # seconds until another worker, which may have newer code, gets the message

_read_state = msgspec.json.Decoder(WorkflowState).decode


class WorkflowRules(NamedTuple):
    by: Selector
    version: int
    receives: Iterable[type]
    early: Duration
    on_late: OnLate
    if_missing: IfNoInstance


class WorkflowSubscription(InstancePattern):
    pattern = "workflow"

    def __init__(self, function: Function, given: HandlerOptions, rules: WorkflowRules) -> None:
        options = Options.of(function.name, given)
        self._flow_parameters = function.claim_parameters(Workflow)
        super().__init__([function], Inputs(options.name, function.takes, options.on), options)
        self.require(
            function.is_async and not inspect.isasyncgenfunction(inspect.unwrap(function.call)),
            "declare a workflow with `async def`, and send with flow.send instead of `yield`",
        )
        self.require(
            self._flow_parameters and not function.injected.keys() - function.optional,
            "a workflow takes its message and a Workflow. It runs many times, so it can have no `db`, "
            "Context or resource: use those in a handler, and request that",
        )
        function.injected = {}
        function.is_async = function.may_await = False  # It is driven by hand, and needs no event loop.
        self.require(
            not (self.inputs.is_batch or self.inputs.takes_envelopes or options.on),
            "a workflow begins with one message of a declared class, on that class's own channel",
        )
        self.require(type(rules.version) is int and rules.version > 0, "version= takes a whole number from 1")
        self.set_lifecycle(rules.early, rules.on_late)
        self.check_if_missing(rules.if_missing)
        self.version, self.cache = rules.version, ExecutionCache()
        self._function, self._rules = function, rules._replace(receives=list(rules.receives))
        self._starters = dict(self.inputs.types)
        self.link(())

    def link(self, subscriptions: Sequence[Subscription]) -> None:
        """A class that it receives may be defined further down than the workflow, so this is done again."""
        received = [*self._rules.receives, *received_types(self._function.call)]
        self.inputs = Inputs(self.name, reduce(or_, [*union_members(self._function.takes), *received]), ())
        self.received = {message_type(each).name for each in received}
        self._by = self.getter("by", self._rules.by)
        self.rekeys = not self.is_declared_key(self._rules.by)

    def decode(self, delivery: Delivery) -> Any:
        """Only the function knows what class a reply should have."""
        return Requester.of(delivery) if _is_reply(delivery) else super().decode(delivery)

    def admits(self, message: Any) -> bool:
        is_starter = any(type(message) is each.cls for each in self._starters.values())
        return not is_starter or super().admits(message)

    def key_getters(self) -> dict[str, object]:
        return {"": self._by}

    def key_of(self, delivery: Delivery, message: Any) -> str:
        return message.key if type(message) is Requester else correlation_key(self._by(message))

    def state_parts(self, delivery: Delivery) -> Sequence[str]:
        requester = self.peek(delivery, lambda message: message) if _is_reply(delivery) else None
        parts = [reply_part(requester.request.partition(".")[2])] if requester else [FINISHED, AWAITED]
        return [INSTANCE, CANCEL_NOTICE, *parts]

    async def step(self, work: UnitOfWork) -> None:
        stored = await work.get_state(INSTANCE)
        state = _read_state(stored) if stored else None
        is_internal = type(work.message) in (Timer, Cancel, Abort, Requester)
        if not is_internal:  # Another system may have given it any type name.
            work.delivery = msgspec.structs.replace(work.delivery, type=message_type(type(work.message)).name)
        if state and state.version > self.version:
            raise Snooze(_DEPLOY_RECHECK)
        if state and state.failed_at == identity(work.delivery):
            # If it had done nothing yet, it begins again, since an operator may have edited its message.
            has_begun = state.steps or state.is_restarted
            await (Instance(self, work, state).retry() if has_begun else self._start(work))
        elif not await self.may_proceed(work):
            pass
        elif state and state.failed_at is None:
            await self._continue(work, state)
        elif is_internal:
            work.skip()
        elif await self.begins_instance(work, work.delivery.type in self._starters, self._rules.if_missing):
            await self._start(work)

    async def _start(self, work: UnitOfWork) -> None:
        first, version = work.delivery, self.version
        headers = propagated_headers(first, [REPLY_TO, TOKEN, *INHERITED_HEADERS, *work.scope.propagate])
        conversation = first.correlation_id or first.id
        work.clear_state()
        state = WorkflowState(
            str(first.message), version, conversation, first.hops, dict(headers), first.tenant, first.priority
        )
        await Instance(self, work, state).start()

    async def _continue(self, work: UnitOfWork, state: WorkflowState) -> None:
        message, delivery = work.message, work.delivery
        if type(message) is Timer:
            await Instance(self, work, state).take_timer()
        elif type(message) is Cancel:
            await Instance(self, work, state).cancel()
        elif type(message) is Abort and message.instance == state.provenance.name:
            state.is_aborted = True
            await Instance(self, work, state).cancel()
        elif type(message) is Requester and message.instance == state.id:
            await Instance(self, work, state).take_reply(message.request)
        elif type(message) in (Requester, Abort):
            work.skip()
        elif delivery.tenant not in (None, state.tenant) and state.tenant:
            work.dead_letter(
                "conflict", f"the workflow {work.key!r} is another tenant's: put the tenant in by="
            )
        elif delivery.type in self.received:
            work.answer()
            work.answered = ()  # This step may yet answer the message that began the workflow.
            await Instance(self, work, state).take_message()
        elif self._on_late == "ignore":
            work.drop("ignored")
        else:
            work.dead_letter("conflict", f"the workflow {work.key!r} is already running")

    def own_restart(self, key: str, result: object) -> Recorded | None:
        """The function's result, if that is a message that begins this very workflow."""
        for declared in self._starters.values():
            if type(result) is declared.cls and correlation_key(self._by(result)) == key:
                content, _ = declared.round_trip.encode(result)
                return Recorded.with_content(new_id(), declared.name, declared.version, content)
        return None

    def begin(self, key: str, state: WorkflowState, first: Result) -> Execution:
        [recorded] = first.messages
        assert recorded
        if recorded.type not in self._starters:
            raise Reject(f"{self.name} began with a {recorded.type!r}, which its code no longer takes")
        message, replay = recorded.decode(self._starters[recorded.type]), Replay(self.name)
        replay.entries.append(first)
        replay.take_result()
        flow = Workflow(replay, key, state.correlation_id, state.version)
        return Execution(replay, self._function.call(message, **dict.fromkeys(self._flow_parameters, flow)))


def _is_reply(delivery: Delivery) -> bool:
    return (
        is_private_channel(delivery)
        and delivery.type not in CONTROL_TYPES
        and UNRECEIVED not in delivery.headers
    )
