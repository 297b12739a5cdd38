"""The merge of several topics, against a model of Kafka in which fetches come late and in any order."""

from hypothesis import given, settings
from hypothesis import strategies as st

from postroad.brokers.transports.kafka.merging import Merge

PARTITIONS = [("a", 0), ("a", 1), ("b", 0)]
partitions = st.sampled_from(PARTITIONS)
steps = st.one_of(
    st.tuples(st.just("produce"), st.integers(0, 2), partitions),
    st.tuples(st.sampled_from(["confirm", "take"]), st.integers(0, 2), st.none()),
    st.tuples(st.sampled_from(["fetch", "gap"]), st.integers(1, 3), partitions),
    st.tuples(st.just("look"), st.none(), st.none()),
)


class Cluster:
    def __init__(self):
        self.merge, self.clock, self.taken = Merge(PARTITIONS), 0, []
        self.logs = {each: [] for each in PARTITIONS}
        self.fetched = dict.fromkeys(PARTITIONS, 0)
        self.in_flight = {}  # by key. A record gets its timestamp when it is produced, and its offset later.

    def produce(self, key, partition):
        self.confirm(key)
        self.clock += 1
        self.in_flight[key] = partition, self.clock

    def confirm(self, key, _=None):
        if key in self.in_flight:
            partition, timestamp = self.in_flight.pop(key)
            self.logs[partition].append((key, timestamp))

    def gap(self, _, partition):
        self.logs[partition].append(None)

    def fetch(self, count, partition):
        log, start = self.logs[partition], self.fetched[partition]
        for offset, record in enumerate(log[start : start + count], start):
            self.fetched[partition] = offset + 1
            if record:
                self.merge.add(partition, offset, record[1], 1, record)
        if self.fetched[partition] == len(log):
            self.merge.reach(partition, len(log))

    def look(self, *_):
        self.merge.set_ends({each: len(log) for each, log in self.logs.items()})

    def take(self, count, _=None):
        self.taken += self.merge.take(count + 1)


@settings(max_examples=400)
@given(st.lists(steps, min_size=20, max_size=80))
def test_each_key_keeps_its_order_and_nothing_is_left(script):
    cluster = Cluster()
    for name, *arguments in script:
        getattr(cluster, name)(*arguments)
    for each in PARTITIONS:
        cluster.fetch(1000, each)
    cluster.look()
    cluster.take(1000)
    published = [record for log in cluster.logs.values() for record in log if record]
    assert sorted(cluster.taken, key=lambda record: record[0]) == sorted(published)
