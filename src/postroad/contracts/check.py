"""Compares a service's contract with its committed contract, and with those of other services."""

from collections.abc import Iterator, Mapping
from typing import Literal

import msgspec

from postroad.contracts.compatibility import Mismatch, find_mismatches
from postroad.core.messages import topics
from postroad.core.messages.types import Kind
from postroad.core.subscriptions.contract import Contract, MessageContract, SubscriptionContract


class Finding(msgspec.Struct, frozen=True):
    level: Literal["break", "warning"]
    subject: str  # A message type or a channel.
    problem: str
    remedy: str
    subscribers: tuple[str, ...] = ()  # Each is "bus/subscription".


class Check:
    def __init__(self, bus: str, contract: Contract, others: Mapping[str, Contract]) -> None:
        self._bus = bus
        self._own = contract
        self._others = {name: each for name, each in others.items() if name != bus}
        self._subscriptions = _by_full_name({bus: contract} | self._others)

    def since(self, committed: Contract) -> Iterator[Finding]:
        """Find the breaking changes since the contract was committed."""
        for name, old in committed.messages.items():
            if new := self._own.messages.get(name):
                yield from self._changes(name, old, new)
        yield from self._removed(committed)
        yield from self._new_topics(committed)

    def today(self) -> Iterator[Finding]:
        """Find incompatibilities with other services, and messages that nothing receives."""
        for bus, other in self._others.items():
            yield from _incompatibilities(self._bus, self._own, bus, other)
            yield from _incompatibilities(bus, other, self._bus, self._own)
        for channel, name in self._own.outputs():
            kind = self._own.messages[name].kind
            if not self._receivers(channel, name, kind):
                problem = (
                    "no subscriber gets this event" if kind == "event" else f"no handler takes this {kind}"
                )
                where = "" if self._others else ", or name the service that has one with --against"
                yield Finding("warning", channel, problem, f"add one{where}")

    def _readers(self, name: str) -> tuple[str, ...]:
        """The subscriptions that decode the type, or get it as an envelope on a channel it is sent to."""
        kind = self._own.messages[name].kind
        channels = {name, *(channel for channel, sent in self._own.outputs() if sent == name)}
        return tuple(
            full_name
            for full_name, each in self._subscriptions.items()
            if name in each.takes
            or (each.takes_envelopes and any(each.listens(channel, kind) for channel in channels))
        )

    def _receivers(self, channel: str, name: str, kind: Kind) -> tuple[str, ...]:
        return tuple(
            full_name
            for full_name, each in self._subscriptions.items()
            if name in each.replies
            or any(
                each.on[topic] in ("handler", "subscriber")
                and (topic == channel or each.takes_envelopes or name in each.takes)
                for topic in each.listens(channel, kind)
            )
        )

    def _changes(self, name: str, old: MessageContract, new: MessageContract) -> Iterator[Finding]:
        def broken(problem: str, remedy: str) -> Finding:
            return Finding("break", name, problem, remedy, self._readers(name))

        if new.kind != old.kind:
            yield broken(f"it was declared as @{old.kind} and is now @{new.kind}", "give it a new name")
        if new.content_type != old.content_type:
            problem = f"its content type changed from {old.content_type} to {new.content_type}"
            yield broken(problem, "give it a new name, or run --update once its codec reads both")
        if new.version < old.version:
            yield broken(f"its version went back from {old.version} to {new.version}", "keep the version")
        elif new.version == old.version:
            bump = f"undo it, or declare version={old.version + 1}"
            for option, before, after in ("key", old.key, new.key), ("id", old.id, new.id):
                if before != after:
                    yield broken(f"its {option}= changed from {_fields(before)} to {_fields(after)}", bump)
            # Stored messages meet the new code, and during a deploy new messages meet the old code.
            problems = {each.path: _describe_change(each, False) for each in _mismatches(new, old)}
            problems |= {
                each.path: _describe_change(each, True) for each in _mismatches(old, new, every_field=True)
            }
            yield from (broken(problem, bump) for _, problem in sorted(problems.items()))
        elif readers := _handlers_of(self._bus, self._own, name):
            for mismatch in _mismatches_after_upcast(old, new):
                change = _describe_change(mismatch, True)
                problem = f"stored messages of version {old.version} cannot be read: {change}"
                yield Finding("break", name, problem, f"add upcast={{{old.version}: ...}}", readers)

    def _removed(self, committed: Contract) -> Iterator[Finding]:
        outputs = self._own.outputs()
        for channel, name in committed.outputs():
            # A type that has gained a handler in this service may still be sent as before.
            is_unsure = channel == name and name in committed.sends and name in self._own.messages
            if (channel, name) not in outputs and not is_unsure:
                receivers = self._receivers(channel, name, committed.messages[name].kind)
                what = "it is" if channel == name else f"{name} is"
                remedy = "keep it until nothing depends on it, and then run --update"
                yield Finding("break", channel, f"{what} no longer sent", remedy, receivers)
        for name in sorted(committed.messages):
            former = _handlers_of(self._bus, committed, name)
            if former and not _handlers_of(self._bus, self._own, name):
                remedy = "keep a handler until it is neither sent nor stored, and then run --update"
                yield Finding("break", name, "it is no longer handled", remedy, former)

    def _new_topics(self, committed: Contract) -> Iterator[Finding]:
        known = {*committed.messages, *(channel for channel, _ in committed.outputs())}
        existing = _by_full_name({self._bus: committed} | self._others)
        new = {(channel, name) for channel, name in self._own.outputs() if channel not in known}
        new |= {(name, name) for name in self._own.messages if name not in known}
        for channel, name in sorted(new):
            caught = {
                full_name: topic
                for full_name, each in self._subscriptions.items()
                for topic in each.listens(channel, self._own.messages[name].kind)
                if topics.is_pattern(topic) and full_name in existing and topic in existing[full_name].on
                # A typed handler is never called with another type.
                if each.takes_envelopes and name not in each.takes
            }
            if caught:
                patterns = " and ".join(map(repr, sorted(set(caught.values()))))
                problem = f"it is a new topic, which {patterns} would begin to receive"
                remedy = "rename it or narrow the pattern; if it is meant, run --update"
                yield Finding("break", channel, problem, remedy, tuple(caught))


def _by_full_name(services: Mapping[str, Contract]) -> dict[str, SubscriptionContract]:
    return {
        f"{bus}/{name}": each
        for bus, contract in sorted(services.items())
        for name, each in contract.subscriptions.items()
    }


def _handlers_of(bus: str, contract: Contract, name: str) -> tuple[str, ...]:
    return tuple(f"{bus}/{own}" for own, each in contract.subscriptions.items() if name in each.takes)


def _incompatibilities(sender: str, sending: Contract, reader: str, reading: Contract) -> Iterator[Finding]:
    for name in sorted({name for _, name in sending.outputs()}):
        written, read = sending.messages.get(name), reading.messages.get(name)
        if not written or not read or not (readers := _handlers_of(reader, reading, name)):
            continue
        if (written.kind == "event") != (read.kind == "event"):
            problem = f"{sender} declares it as @{written.kind}, and {reader} as @{read.kind}"
            yield Finding("break", name, problem, "declare it alike in both", readers)
        if written.content_type != read.content_type:
            problem = f"{sender} sends {written.content_type}, and {reader} reads {read.content_type}"
            yield Finding("break", name, problem, "use the same codec in both", readers)
        if written.version > read.version:
            problem = f"{sender} sends version {written.version}, and {reader} knows only {read.version}"
            yield Finding("warning", name, problem, f"the messages wait until {reader} is deployed", readers)
            continue
        is_older = written.version < read.version
        remedy = (
            f"add upcast={{{written.version}: ...}} in {reader}" if is_older else "make the classes agree"
        )
        for mismatch in _mismatches_after_upcast(written, read):
            yield Finding("break", name, _describe_mismatch(mismatch, sender, reader), remedy, readers)


def _mismatches_after_upcast(written: MessageContract, read: MessageContract) -> list[Mismatch]:
    """An upcaster is code that cannot be analysed, so it is assumed to be correct."""
    return [] if any(each >= written.version for each in read.upcasts) else _mismatches(written, read)


def _mismatches(written: MessageContract, read: MessageContract, every_field: bool = False) -> list[Mismatch]:
    if written.schema is None or read.schema is None:
        return [Mismatch("", "unjudged", read="it has a field that JSON Schema cannot describe")]
    return find_mismatches(written.schema, read.schema, closed=True, every_field=every_field)


def _fields(names: list[str]) -> str:
    return ", ".join(names) or "nothing"


def _place(mismatch: Mismatch) -> str:
    return f"`{mismatch.path}`" if mismatch.path else "the message"


def _describe_change(mismatch: Mismatch, new_reads: bool) -> str:
    place, (_, problem, written, read) = _place(mismatch), mismatch
    old, new = (written, read) if new_reads else (read, written)
    now, before = {
        "type": (f"{place} was {old} and is now {new}",) * 2,
        "value": (f"{place} can no longer be {written}", f"{place} can now be {written}"),
        "required": (f"{place} is newly required", f"{place} is no longer required"),
        "unknown": (f"{place} is now refused", f"{place} is new, and unknown fields were refused"),
        "dropped": (f"{place} was removed or renamed",) * 2,
        "rule": (f"{place} must now satisfy {read}", f"{place} need no longer satisfy {read}"),
        "unjudged": (f"a change to {place} cannot be judged: {read}",) * 2,
    }[problem]
    return now if new_reads else before


def _describe_mismatch(mismatch: Mismatch, sender: str, reader: str) -> str:
    place, (_, problem, written, read) = _place(mismatch), mismatch
    return {
        "type": f"{sender} sends {place} as {written}, and {reader} reads it as {read}",
        "value": f"{sender} may send {written} as {place}, which {reader} refuses",
        "required": f"{reader} requires {place}, which {sender} does not promise",
        "unknown": f"{sender} sends {place}, and {reader} refuses unknown fields",
        "rule": f"{reader} needs {place} to satisfy {read}, which {sender} does not promise",
    }.get(problem, f"whether {reader} can read {place} from {sender} cannot be judged: {read}")
