"""Both ends of a detour: moving messages to the filter, and passing on what the filter lets through."""

from typing import Any, Final

import msgspec

from postroad.core.limits import decode_headers, encode_headers
from postroad.core.messages.delivery import AWAITING_REKEY, Delivery, Transition
from postroad.core.messages.ids import new_id
from postroad.core.messages.outgoing import REPLY_TO, Outgoing, merge_headers
from postroad.core.messages.replies import FAULT, TOKEN
from postroad.core.messages.topics import PRIVATE
from postroad.core.runs.unit_of_work import Skipped, UnitOfWork
from postroad.core.subscriptions.subscription import Subscription
from postroad.patterns.stateful import CANCEL
from postroad.worker import failure_policy
from postroad.worker.claim import Claim
from postroad.worker.middleware_protocol import Middleware, ProcessClaim, Screen, Step
from postroad.worker.runner import SubscriptionRunner
from postroad.worker.runtime import Runtime
from postroad.worker.screening import FILTERED
from postroad.worker.screening import screen as screen_message

# These stand in for a message on which the filter's function does not run.
_UNCHANGED: Final = object()
_DROPPED: Final = object()


class Diverting(Middleware):
    """Moves a detoured subscription's messages to the filter, before the others of their claim run."""

    def __init__(self, runtime: Runtime, runner: SubscriptionRunner) -> None:
        self._runtime = runtime
        self._runner = runner

    def around_claim(self, process: ProcessClaim) -> ProcessClaim:
        async def diverting(claim: Claim) -> None:
            if any(each.detour for each in claim.deliveries):
                await self._divert(claim)
            await process(claim)

        return diverting

    async def _divert(self, claim: Claim) -> None:
        runtime, subscription = self._runtime, self._runner.subscription
        taken, moved = claim.take_all(), set[int]()
        try:
            if leaving := list(filter(self._is_for_filter, taken)):
                moved = await runtime.blocking(
                    runtime.store.detours.divert, self._runner.id, runtime.worker, leaving
                )
        except BaseException:
            claim.put_back(taken)
            raise
        staying = []
        for each in taken:
            if each.message in moved:
                continue
            if self._is_for_filter(each):  # The detour has ended, so earlier messages may be back.
                claim.release(each)
            elif each.detour not in (None, self._runner.id) and not is_filter(subscription):
                error = f"this code of {subscription.name} cannot be a filter: end the detour, then retry"
                claim.record(each, failure_policy.dead(each, subscription.options, "invalid", error))
            else:
                staying.append(each)
        claim.put_back(staying)

    def _is_for_filter(self, delivery: Delivery) -> bool:
        """A cancellation's notice skips the filter. So does a type that the subscription does not read."""
        is_private = delivery.channel.startswith(PRIVATE)
        return (
            delivery.detour == self._runner.id
            and (delivery.type != CANCEL if is_private else self._runner.subscription.inputs.takes(delivery))
            and not self._gets_key_first(delivery)
        )

    def _gets_key_first(self, delivery: Delivery) -> bool:
        """A pattern works out its own key. Without that, a dead letter in the filter would block nothing."""
        if delivery.key != AWAITING_REKEY:
            return False
        screened = screen_message(self._runner.subscription, {}, delivery)
        return isinstance(screened, Transition) and screened.state == "ready"


def is_filter(subscription: Subscription) -> bool:
    return bool(subscription.options.to) and subscription.can_filter


class Filtering(Middleware):
    """Gives the detoured subscription what a filter sends to its `to=`, in the original's envelope."""

    def __init__(self, runner: SubscriptionRunner) -> None:
        self._id = runner.id
        self._inputs = runner.subscription.inputs
        self._exit = runner.subscription.options.to

    def around_screening(self, screen: Screen) -> Screen:
        def screening(delivery: Delivery) -> Any:
            if delivery.detour in (None, self._id):
                return screen(delivery)
            if delivery.body is None or delivery.type == FAULT or delivery.channel.startswith(PRIVATE):
                return _UNCHANGED  # These pass through only to keep their order.
            screened = screen(self._with_known_type(delivery))
            return _DROPPED if screened is FILTERED else screened

        return screening

    def _with_known_type(self, delivery: Delivery) -> Delivery:
        """Another system may use any type name, and the filter does not know this channel's type."""
        types = self._inputs.types
        if delivery.type in types or self._inputs.takes_envelopes:
            return delivery
        name = next(iter(types)) if len(types) == 1 else delivery.channel
        return msgspec.structs.replace(delivery, type=name)

    def around_step(self, step: Step) -> Step:
        async def filtering(work: UnitOfWork) -> None:
            original = work.delivery
            if original.detour in (None, self._id):
                return await step(work)
            work.answered += (original.message,)  # What the filter returns is no reply.
            if work.message is _UNCHANGED:
                work.send(original.envelope(), {"to": self._exit})
            elif work.message is not _DROPPED:
                await step(work)
            return self._pass_on(work, has_replied=len(work.answered) > 1)

        return filtering

    def _pass_on(self, work: UnitOfWork, has_replied: bool) -> None:
        original = work.delivery
        passed = [each for each in work.outgoing if each.channel == self._exit]
        for index, each in enumerate(passed):
            _put_in_envelope(each, original, is_first=index == 0, is_request=index == 0 and not has_replied)
        if passed or work.fate not in (None, Skipped(is_superseded=False)):
            return
        if has_replied or any(REPLY_TO in decode_headers(each.headers) for each in work.outgoing):
            work.skip()
        else:
            work.drop("ignored")


def _put_in_envelope(outgoing: Outgoing, original: Delivery, *, is_first: bool, is_request: bool) -> None:
    """Only one message can have the original's id, and only one may lead to a reply."""
    if is_first:
        outgoing.id = original.id
        outgoing.correlation_id, outgoing.causation_id = original.correlation_id, original.causation_id
    elif outgoing.id == original.id:
        outgoing.id = new_id()
    # A scope that starts with a space marks a copy, which a replay skips.
    outgoing.scope = f" detour {new_id()} {original.source}"
    outgoing.channel, outgoing.kind, outgoing.source = original.channel, original.kind, original.source
    outgoing.key, outgoing.tenant, outgoing.priority = (
        original.message_key,
        original.tenant,
        original.priority,
    )
    outgoing.cause, outgoing.hops = original.message, original.hops
    outgoing.expires_at, outgoing.lifetime = original.expires_at, None
    outgoing.is_passed_on, outgoing.replaces = True, False
    headers = merge_headers(decode_headers(outgoing.headers), decode_headers(original.encoded_headers))
    if not is_request:
        headers = {name: value for name, value in headers.items() if name not in (REPLY_TO, TOKEN)}
    outgoing.headers = encode_headers(headers) if headers else None
