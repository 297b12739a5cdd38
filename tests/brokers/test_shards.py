"""A service that is sharded over several stores, each of which consumes some of Kafka's partitions."""

from contextlib import closing

import pytest
from confluent_kafka import murmur2
from confluent_kafka.admin import AdminClient, NewPartitions

from postroad import Bus, Envelope
from postroad.brokers import BrokerError, Interest, open_transport
from postroad.brokers.conformance import ids, take, until
from postroad.brokers.transports.kafka.shards import KafkaShard
from postroad.core.errors import DeclarationError
from tests.brokers.foreign import produce
from tests.brokers.services import numbered
from tests.support.waiting import eventually

NOWHERE = "kafka://127.0.0.1:1"


def keys_of(shard, count=2):
    return [key for key in (f"a{n}" for n in range(12)) if murmur2(key.encode(), count) == shard]


def dead(site):
    return [row[0] for row in site.project.query("select error from postroad.delivery where state = 'dead'")]


def test_each_store_handles_its_own_keys_once_and_gets_its_own_replies(
    private_kafka, new_site, tmp_path, ns, cluster
):
    url = private_kafka.restored().url
    banks = [
        new_site("bank", f"{url}&share={number}/2&partitions=4", store).load("sharded", "bank")
        for number, store in enumerate([True, f"sqlite:///{tmp_path}/second.db"])
    ]
    first, second = banks[0].start("--workers=2"), banks[1].start()
    shop = new_site("shop", url).load("sharded", "shop").start()
    shop.pay(range(120), keys=12)
    for number, bank in enumerate(banks):
        bank.await_effects(10 * len(keys_of(number)))
        assert bank.by_key() == {key: numbered(120, 12)[key] for key in keys_of(number)}
        assert bank.bus.request(bank.app.Ask(number), timeout=60).number == 2 * number
        replies = "select count(*) from postroad.message where channel like '%.replies.%'"
        assert bank.project.query(replies)[0][0] == 1
        bank.bus.send(bank.app.Tender(number))
    eventually(lambda: [bank.by_key().get("offers") for bank in banks] == [["[0]"], ["[2]"]])

    app, mine, theirs = first.app, keys_of(0)[0], keys_of(1)[0]
    first.bus.send_many([app.Owed(mine), app.Owed(theirs), app.Pay("local", theirs, 0)])
    first.bus.send_many([app.Line(mine, mine), app.Line(mine, theirs)])
    body = f'{{"id": "stray", "account": "{theirs}", "number": 0}}'.encode()
    produce(cluster, f"{ns}.pay", body, mine)
    produce(cluster, f"{ns}.pay", b"{}")

    eventually(lambda: len(dead(first) + dead(second)) == 4 and all("owed" in b.by_key() for b in banks))
    causes = ("belongs to share 1/2, and this is 0/2", "gathered by a key of", "came to 0/2", "has no key")
    assert [sum(cause in error for error in dead(first) + dead(second)) for cause in causes] == [1] * 4
    assert (first.by_key()["owed"], second.by_key()["owed"]) == ([mine], [theirs])
    eventually(lambda: first.by_key().get("gathered") == [mine])


def test_an_overlapping_store_is_refused_and_partitions_must_stay_a_multiple(rig_for, kafka, cluster):
    rig = rig_for(kafka.url)
    interests = [Interest(rig.channel, "command")]

    def consumer(number, count, token="0a"):
        transport = open_transport(f"{kafka.url}?share={number}/{count}")
        return closing(
            transport.consumer(KafkaShard(number, count).consumer_name(rig.name, token), interests)
        )

    def grow(partitions):
        admin = AdminClient(cluster)
        admin.create_partitions([NewPartitions(rig.channel, partitions)])[rig.channel].result()
        eventually(lambda: len(admin.list_topics(rig.channel).topics[rig.channel].partitions) == partitions)

    def send_and_take(shard, prefix):
        rig_for(kafka.url).send(*(rig.envelope(prefix + key, key=key) for key in keys_of(0) + keys_of(1)))
        taken = []
        for _ in until(lambda: len(taken) >= len(keys_of(1)) and shard.is_drained()):
            taken.extend(shard.receive(100, 0.1))
        shard.acknowledge()
        assert sorted(ids(taken)) == sorted(prefix + key for key in keys_of(1))

    with consumer(1, 2) as shard:
        send_and_take(shard, "before")
        for other in (1, 2, "0b"), (0, 4):
            with pytest.raises(BrokerError, match="another store of this service"):
                consumer(*other)
        with pytest.raises(BrokerError, match="another store of this service"):
            rig.transport.consumer(rig.name, interests)
        grow(3)
        with pytest.raises(BrokerError, match="multiple of 2"):
            take(shard, 1)
    grow(6)
    with consumer(1, 2) as shard:
        send_and_take(shard, "after")


def test_a_store_stays_the_shard_that_it_first_was(store_url):
    def register(broker):
        with closing(Bus("bank", store_url, broker)) as bus:
            bus.application().register(runs_handlers=True)

    register(f"{NOWHERE}?share=1/2")
    for other in f"{NOWHERE}?share=0/2", f"{NOWHERE}?share=1/4", NOWHERE, "":
        with pytest.raises(DeclarationError, match="this store is share 1/2 of bank"):
            register(other)
    register(f"{NOWHERE}?share=1/2")


def test_a_store_that_has_had_any_key_cannot_become_a_shard(sqlite_url):
    message = Envelope(id="1", channel="paid", type="paid", source="bank", body=b"{}")
    with closing(Bus("bank", sqlite_url, "")) as bus:
        bus.send(message)
        bus.use_broker(f"{NOWHERE}?share=0/2")
        with pytest.raises(DeclarationError, match="a new store"):
            bus.send(message)


def test_a_shard_has_one_broker(sqlite_url):
    bus = Bus("bank", sqlite_url, f"{NOWHERE}?share=0/2")
    bus.bind("paid", broker="amqp://127.0.0.1:1")
    with pytest.raises(DeclarationError, match="bus's own broker"):
        bus.application()
