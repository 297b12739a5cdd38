"""What the flow map holds, and where it puts it."""

from functools import partial
from itertools import combinations, pairwise

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postroad.console.drawing.flow_map import draw
from postroad.console.drawing.layout import Edge, lay_out
from postroad.operations import Operations
from postroad.operations.reports import traffic
from postroad.operations.reports.flow import Channel, FlowMap
from postroad.testing import Harness


@pytest.fixture
def app(project, store_url):
    app = project.load("tests.console.apps.quotes")
    with Harness(app.bus, store=project.url) as app.harness:
        app.overview = Operations(app.bus.store).overview
        yield app


def order(app, *customers):
    app.bus.send_many(map(app.Take, customers))
    app.harness.drain()


def edges(flow):
    return {
        f"{edge.start} {'replies' if edge.is_reply else 'sends'} {edge.end.strip()}".replace("shop/", "")
        for edge in draw(flow).layout.lines
    }


DECLARED = {f"compare sends {name}" for name in ("north", "south", "notify", "file")}
SEEN = {"take sends compare", "north replies compare", "south replies compare", "notify sends customers.ada"}


def test_the_map_adds_what_was_sent_and_replied_and_no_reply_is_untaken(app):
    assert edges(app.overview.flow()) == DECLARED
    order(app, "ada")
    flow = app.overview.flow()
    assert edges(flow) == DECLARED | SEEN
    assert [(pill.channels, pill.role) for pill in draw(flow).pills.values()] == [
        (["customers.ada"], "untaken")
    ]


def test_an_edge_outlasts_a_busy_channel_for_a_day(app, monkeypatch):
    monkeypatch.setattr(traffic, "WINDOW", 20)
    order(app, "ada")
    app.overview.flow()
    app.bus.send_many(app.Opened() for _ in range(20))
    assert edges(Operations(app.bus.store).overview.flow()) == DECLARED
    assert edges(app.overview.flow()) == DECLARED | SEEN
    app.harness.advance(traffic.KEPT_SECONDS + 1)
    assert edges(app.overview.flow()) == DECLARED


def test_a_channel_for_each_customer_makes_one_pill(app, monkeypatch):
    monkeypatch.setattr(traffic, "MAX_UNDECLARED", 8)
    order(app, *"klmnopqrst")
    [pill] = draw(app.overview.flow()).pills.values()
    assert len(pill.channels) == 8
    order(app, "a")
    assert list(draw(app.overview.flow()).pills.values()) == [pill]


def test_a_reply_to_a_caller_is_not_untaken(app):
    app.bus.send(app.Price("ada"), to="quotes.north", reply_to="postroad.replies.web")
    app.harness.drain()
    assert [pill.role for pill in draw(app.overview.flow()).pills.values()] == ["caller"]


def test_a_pattern_takes_the_channels_of_another_store(app):
    order(app, "ada")
    flow, other = app.overview.flow(), app.overview.flow().nodes[1]
    other.id, other.takes, other.patterns = "mail/post", ["customers.*"], ["customers.*"]
    merged = FlowMap([*flow.channels, Channel("customers.*", None)], [*flow.nodes, other])
    assert "notify sends mail/post" in edges(merged)
    assert draw(merged).pills == {}


def test_many_senders_and_consumers_meet_in_a_pill(app):
    flow = app.overview.flow()
    like = partial(msgspec.structs.replace, flow.nodes[0])
    senders = [like(id=f"a/{n}", takes=[], sends=["news"]) for n in range(4)]
    consumers = [like(id=f"b/{n}", takes=["news"], sends=[]) for n in range(4)]
    assert edges(FlowMap([], senders + consumers)) == {
        line for n in range(4) for line in (f"a/{n} sends news", f" news sends b/{n}")
    }


NAMES = st.sampled_from("abcdefghij")
EDGES = st.builds(Edge, NAMES, NAMES, st.tuples(st.sampled_from("xy")), st.booleans())


@given(st.sets(EDGES.filter(lambda edge: edge.start != edge.end), max_size=25))
def test_any_flow_is_laid_out_in_view_with_no_box_on_a_box_or_a_line(edges):
    layout = lay_out(dict.fromkeys("abcdefg", 58) | dict.fromkeys("hij", 40), list(edges))
    boxes = {name: (x, y, x + width, y + height) for name, (x, y, width, height) in layout.boxes.items()}

    def overlap(one, other):
        return one[0] < other[2] and other[0] < one[2] and one[1] < other[3] and other[1] < one[3]

    for left, top, right, bottom in boxes.values():
        assert 0 <= left < right <= layout.width
        assert 0 <= top < bottom <= layout.height
    assert not any(overlap(*pair) for pair in combinations(boxes.values(), 2))
    assert set(layout.lines) == edges
    for edge, points in layout.lines.items():
        for name, (x, y) in (edge.start, points[0]), (edge.end, points[-1]):
            left, top, right, bottom = boxes[name]
            assert left < x < right
            assert y in (top, bottom)
        for ends in pairwise(points):
            xs, ys = zip(*ends, strict=True)
            assert not any(overlap((min(xs), min(ys), max(xs), max(ys)), box) for box in boxes.values())


def test_ten_lines_into_one_card_do_not_run_together():
    senders = "abcdefghij"
    layout = lay_out(dict.fromkeys([*senders, "review"], 58), [Edge(name, "review") for name in senders])
    segments = [(edge, *sorted(ends)) for edge, points in layout.lines.items() for ends in pairwise(points)]
    for (edge, a, b), (other, c, d) in combinations(segments, 2):
        for along, across in (0, 1), (1, 0):
            is_parallel = a[across] == b[across] and c[across] == d[across]
            if edge != other and is_parallel and max(a[along], c[along]) < min(b[along], d[along]):
                assert abs(a[across] - c[across]) >= 6
