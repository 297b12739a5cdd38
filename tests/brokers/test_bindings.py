"""What `bind` refuses, and how record keys are aligned. Neither needs a server."""

from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad import Bus, DeclarationError, Exchange, Queue, Topic, event
from postroad.brokers.record_keys import Keyed, align_keys, read_aliases
from postroad.core.messages.outgoing import Outgoing
from postroad.testing import Harness


@event("bindings.opened")
@dataclass
class Opened:
    pass


@event("bindings.closed")
@dataclass
class Closed:
    pass


@event("bindings.internal", local=True)
@dataclass
class Internal:
    pass


@pytest.mark.parametrize(
    ("channel", "place", "options", "error"),
    [
        (Opened | Closed, Topic("crm"), {}, "give type= a function"),
        (Opened | Closed, Exchange("crm", "#"), {}, "give type= a function"),
        (Opened, Queue("crm"), {"direction": "inward"}, 'direction= is "in"'),
        (Opened, Queue("crm"), {"key": "id"}, "key= takes a function"),
        (Opened, None, {"id": len}, "name their place"),
        (Opened, Queue("crm"), {"id": len, "direction": "out"}, "is for incoming messages"),
        (Internal, Topic("crm"), {}, "local=True keeps it off"),
    ],
)
def test_a_wrong_or_ambiguous_binding_is_refused(channel, place, options, error):
    with pytest.raises(DeclarationError, match=error):
        Bus("shop").bind(channel, place, **options)


def test_two_bindings_may_write_to_one_place_and_not_read_from_it(sqlite_url):
    bus = Bus("shop", sqlite_url, "kafka://127.0.0.1:1")
    bus.bind(Opened, Topic("crm"))
    bus.bind(Closed, Topic("crm"))
    bus.application()

    @bus.handler
    def follow(change: Opened | Closed) -> None: ...

    with pytest.raises(DeclarationError, match=r"both read from.*bind them together"):
        bus.application()


@given(st.lists(st.lists(st.tuples(st.sampled_from("ab"), st.booleans()), max_size=5), max_size=4))
def test_the_unfinished_records_of_one_record_key_share_one_key(batches):
    aliases, keys = {}, {"a": set(), "b": set()}
    for batch in batches:
        records = [
            Keyed(
                Outgoing("id", "c", "c", "event", "s", "s", key.upper() if has_body else None, 1, None, None),
                "c",
                key,
            )
            for key, has_body in batch
        ]
        aliases |= align_keys(records, aliases)
        for each in records:
            keys[each.record_key].add(each.message.key)
    assert all(found in ({key}, {key.upper()}, set()) for key, found in keys.items())


def test_a_record_key_is_remembered_past_the_retention_while_its_message_is_unfinished(store_url):
    bus = Bus("mirror")

    @bus.handler
    def follow(change: Opened) -> None: ...

    def aligned(id, key):
        message = Outgoing(id, "bindings.opened", "bindings.opened", "event", "s", "s", key, 1, b"{}", None)
        records = [Keyed(message, "topic", "record key")]
        bus.store.key_aliases.write(align_keys(records, read_aliases(bus.store, records)), lifetime=-1)
        return message

    with Harness(bus, store=store_url):
        bus.sender.append([aligned("unfinished", "its own")])
        list(bus.store.pruning.prune())
        assert aligned("finished", None).key == "its own"
        list(bus.store.pruning.prune())
        assert aligned("later", None).key == "record key"
