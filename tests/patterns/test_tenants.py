"""Two tenants that use one correlation key are never mixed."""

from dataclasses import dataclass

import pytest

from postroad import Context, Group, event, step


@event("tenancy.mixed.line")
@dataclass
class Line:
    number: int
    order: str = "1"


def send(bus, *lines):
    for tenant, number in lines:
        bus.send(Line(number), tenant=tenant)


@pytest.mark.parametrize(("across_tenants", "expected"), [(False, [1, 3, 4]), (True, [1, 2, 3])])
def test_a_group_is_one_tenants(bus, start, across_tenants, expected):
    groups = []

    @bus.aggregator(by="order", size=3, timeout=60, **({"across_tenants": True} if across_tenants else {}))
    def total(group: Group[Line]):
        groups.append([line.number for line in group])

    test = start()
    for line in ("a", 1), ("b", 2), (None, 3), ("a", 4):
        send(bus, line)
        test.drain()
    assert groups == [expected]
    assert [letter.reason for letter in test.dead] == ["late" if across_tenants else "conflict"]


@pytest.mark.parametrize(("across_tenants", "expected"), [(False, 4), (True, 6)])
def test_a_process_is_one_tenants(bus, start, across_tenants, expected):
    totals = []

    @bus.process(by="order", **({"across_tenants": True} if across_tenants else {}))
    @dataclass
    class Sale:
        total: int = 0

        @step(starts=True)
        def add(self, line: Line):
            self.total += line.number
            totals.append(self.total)

    test = start()
    send(bus, ("a", 1), ("b", 2), ("a", 3))
    test.drain()
    assert totals[-1] == expected
    assert [letter.reason for letter in test.dead] == ["conflict"] * (not across_tenants)


def test_a_sequence_does_not_drop_another_tenants_number_as_a_duplicate(bus, start):
    tenants = []

    @bus.resequencer(by="order", number="number", timeout=60)
    def apply(line: Line, ctx: Context):
        tenants.append(ctx.tenant)

    test = start()
    send(bus, ("a", 1), ("a", 1), ("b", 1))
    test.drain()
    assert (tenants, [letter.reason for letter in test.dead]) == (["a"], ["conflict"])
