"""What a message's tenant and priority pass on to."""

from collections.abc import Iterator
from dataclasses import dataclass

import pytest

from postroad import (
    Answers,
    Bus,
    Context,
    DeadLettered,
    Envelope,
    Fault,
    Group,
    Process,
    Reject,
    step,
)
from postroad.testing import Harness
from tests.support.database import connection_type, execute
from tests.tenancy.messages import Finished, Job, Mail, Result, receive, watch


@pytest.fixture
def bus():
    return Bus("mail")


def test_new_messages_inherit_the_tenant_and_not_the_priority(bus, store_url):
    seen = receive(bus)

    @bus.handler
    def start(event: Finished, ctx: Context) -> Iterator[Job | Mail]:
        ctx.send(Job(1))
        bus.send(Job(2))
        ctx.send(Job(3), tenant="option")
        yield from (Job(4), Mail(None), Mail("field"))

    with Harness(bus, store=store_url) as test:
        bus.send(Finished(), tenant="a", priority=50)
        test.drain()
    assert sorted(seen) == [*[("a", 0)] * 3, ("a", 10), ("field", 10), ("option", 0)]


def test_a_send_to_another_store_inherits_the_tenant(bus):
    seen = receive(other := Bus("other"))

    @bus.handler
    def start(event: Finished) -> None:
        other.send(Job())

    with Harness(bus) as here, Harness(other) as there:
        bus.send(Finished(), tenant="a")
        here.drain()
        there.drain()
    assert seen == [("a", 0)]


def test_replies_and_faults_keep_both_and_alerts_keep_the_tenant(bus):
    seen = watch(bus)

    @bus.handler
    def work(job: Job, ctx: Context) -> Result | None:
        if job.number == 1:
            raise Reject("no")
        return Result() if job.number else ctx.reply(Result())

    @bus.handler(on="answers")
    def answered(answer: Result | Fault) -> None: ...

    @bus.handler
    def alerted(letter: DeadLettered) -> None: ...

    with Harness(bus) as test:
        bus.send_many(map(Job, range(3)), tenant="a", priority=5, reply_to="answers")
        test.drain()
    assert sorted(seen) == [("alerted", "a", 0), *[("answered", "a", 5)] * 3, *[("work", "a", 5)] * 3]


def test_forwarding_and_translating_keep_both(bus):
    seen = watch(bus)

    @bus.router
    def route(mail: Mail) -> str:
        return "routed"

    @bus.handler(on="routed")
    def send_on(envelope: Envelope, ctx: Context) -> None:
        ctx.send(envelope, to="sent-on")

    @bus.translator(on="sent-on")
    def translate(mail: Mail) -> Job:
        return Job()

    @bus.wire_tap
    def tap(job: Job) -> None: ...

    @bus.handler
    def work(job: Job) -> None: ...

    with Harness(bus) as test:
        for priority in 0, -5:
            bus.send(Mail("field"), tenant="option", priority=priority)
            test.drain()
    assert set(seen) == {(name, "option", priority) for name in bus.subscriptions for priority in (0, -5)}


@pytest.mark.parametrize("is_complete", [True, False])
def test_parts_keep_both_and_their_groups_result_keeps_the_tenant(bus, is_complete):
    seen = watch(bus)

    @bus.splitter
    def split(mail: Mail) -> list[Job]:
        return [Job(0), Job(1)]

    @bus.handler
    def work(job: Job) -> Result | None:
        return Result() if is_complete or job.number else None

    @bus.aggregator(timeout=60)
    def gather(group: Group[Result]) -> Finished:
        return Finished()

    @bus.handler
    def finished(event: Finished) -> None: ...

    with Harness(bus) as test:
        bus.send(Mail("a"))
        test.advance(61)
    gathered = {("gather", "a", 10), ("gather", "a", 0)}  # the splitter's notice, and the results
    assert set(seen) == {("split", "a", 10), ("work", "a", 10), *gathered, ("finished", "a", 0)}


def test_a_scatter_gathers_result_has_the_questions_tenant(bus):
    seen = receive(bus)

    @bus.scatter_gather(recipients=["supplier"], timeout=60)
    def ask(question: Finished, answers: Answers[Mail]) -> Job:
        return Job()

    @bus.handler(on="supplier")
    def answer(question: Finished, ctx: Context) -> None:
        ctx.reply(Mail("supplier"))

    with Harness(bus) as test:
        bus.send(Finished(), tenant="a")
        test.drain()
    assert seen == [("a", 0)]


def test_timers_and_compensations_have_the_tenant_of_the_step_that_set_them(bus):
    seen = receive(bus)

    @bus.process(by="number")
    @dataclass
    class Order:
        @step(starts=True)
        def begin(self, event: Finished, process: Process) -> None:
            process.set_timer(self.remind, 10)
            process.on_abort(Job())

        @step(timer=True)
        def remind(self) -> Mail:
            return Mail(None)

        @step
        def cancel(self, result: Result, process: Process) -> None:
            process.abort()

    with Harness(bus) as test:
        bus.send(Finished(), tenant="a", priority=5)
        test.advance(11)
        bus.send(Result())
        test.drain()
    assert seen == [("a", 10), ("a", 0)]


def test_a_list_has_one_tenant_which_its_results_inherit(bus, store_url):
    lists, results = [], set()

    @bus.handler
    def work(jobs: list[Job], ctx: Context) -> list[Finished]:
        assert {each.tenant for each in ctx.each} == {ctx.tenant}
        lists.extend((job.number, ctx.tenant) for job in jobs)
        return [Finished(job.number) for job in jobs]

    @bus.handler
    def finished(event: Finished, ctx: Context) -> None:
        results.add((event.number, ctx.tenant))

    sent = [(0, "a"), (1, "b"), (2, None), (1, "a"), (3, "b"), (1, None), (4, "a")]
    with Harness(bus, store=store_url) as test:
        for number, tenant in sent:
            bus.send(Job(number), tenant=tenant)
        test.drain()
    assert results == set(sent)
    assert [tenant for number, tenant in lists if number == 1] == ["b", "a", None]


def test_a_shared_transaction_has_one_tenant(bus, postgres_url):
    @bus.handler(batch=100)
    def work(job: Job, ctx: Context, db: connection_type(postgres_url)) -> None:
        execute(db, "insert into effect values (txid_current(), ?)", ctx.tenant)

    with Harness(bus, store=postgres_url) as test:
        test.execute("create table effect (transaction bigint, tenant text)")
        for number in range(10):
            bus.send(Job(number), tenant="ab"[number % 2])
        test.drain()
        shared = test.execute("select count(distinct tenant), count(*) from effect group by transaction")
    assert {tenants for tenants, _ in shared} == {1}
    assert len(shared) < sum(count for _, count in shared) == 10
