"""The pages that only read."""

from datetime import UTC, datetime, timedelta
from typing import get_args

from starlette.responses import Response

from postroad.console import charts, flow_map
from postroad.console.rendering import LONGEST_TEXT
from postroad.console.visit import Visit
from postroad.core.runs.delivery import Reason
from postroad.operations import NotFound
from postroad.operations.dead.dry_run import WARNING
from postroad.operations.dead.letters import Detail
from postroad.operations.reports.history import Trace
from postroad.operations.reports.messages import Message

_PAGE = 50
_DEFAULT_MINUTES = 30
_DEEPEST_INDENT = 8


def overview(visit: Visit) -> Response:
    flow = visit.api.overview.flow()
    return visit.page(
        "overview",
        flow=flow,
        map=flow_map.draw(flow),
        groups=visit.api.dead.groups() if any(each.dead for each in visit.status.subscriptions) else [],
        **_charts(visit, None),
    )


def _charts(visit: Visit, subscription: str | None) -> dict[str, object]:
    points = visit.api.overview.series(visit.number("minutes") or _DEFAULT_MINUTES, subscription)
    return {"minutes": len(points), "throughput": charts.throughput(points), "lag": charts.lag(points)}


def dead(visit: Visit) -> Response:
    groups = visit.api.dead.groups(visit.asked("subscription") or None)
    until = _seen_until([group.last_at for group in groups])
    return visit.page("dead", groups=groups, until=until, paced_retries=visit.site.paced_retries.recent)


def letters(visit: Visit) -> Response:
    page = visit.api.dead.page(visit.selection(), visit.asked("after") or None, _PAGE)
    chosen = {"until": _seen_until([each.died_at for each in page.letters]), **visit.filters}
    return visit.page("letters", page=page, chosen=chosen, reasons=get_args(Reason))


def _seen_until(deaths: list[datetime]) -> str:
    """Bounds a bulk action, so that it spares letters that die after the operator has looked."""
    return (max([datetime.now(UTC), *deaths]) + timedelta(milliseconds=1)).isoformat()


def letter(visit: Visit) -> Response:
    return letter_page(visit, visit.api.dead.show(visit.asked("ref")))


def letter_page(visit: Visit, letter: Detail, code: int = 200, **outcome: object) -> Response:
    body, bus = letter.content.body, visit.site.bus
    return visit.page(
        "letter",
        code,
        letter=letter,
        is_editable=body.form in ("json", "text", "none") and len(body.text) <= LONGEST_TEXT,
        can_try=bus is not None and bus.name == letter.bus,
        warning=WARNING,
        **{"draft": body.text, "refusal": None, "trial": None, **outcome},
    )


def waiting(visit: Visit) -> Response:
    subscription = visit.asked("subscription") or None
    return visit.page(
        "waiting",
        waits=visit.api.waiting.messages(subscription),
        openings=visit.api.waiting.openings(subscription),
    )


def search(visit: Visit) -> Response:
    text = visit.asked("q")
    found = visit.api.search(text, visit.number("before"), _PAGE) if text else None
    if found and not found.messages and text.strip() not in (text, ""):  # pasted with a space
        text = text.strip()
        found = visit.api.search(text, visit.number("before"), _PAGE)
    openings = visit.api.waiting.openings(key=text) if text else []
    return visit.page("search", text=text, found=found, openings=openings)


def trace(visit: Visit) -> Response:
    trace = visit.api.trace(visit.asked("id"))
    own = [message for message in trace.messages if message.id == trace.id]
    if not own:
        raise NotFound("the message has just passed its retention")
    shown = next((each for each in trace.messages if each.number == visit.number("number")), own[-1])
    return visit.page("trace", trace=trace, tree=_tree(trace), shown=shown, content=visit.api.content(shown))


def _tree(trace: Trace) -> list[tuple[int, Message]]:
    """Each message under its cause, with its depth."""
    effects = trace.effects()
    rows, pending = [], [(0, message) for message in reversed(effects.get(None, []))]
    while pending:
        depth, message = pending.pop()
        rows.append((min(depth, _DEEPEST_INDENT), message))
        pending += [(depth + 1, effect) for effect in reversed(effects.get(message.number, []))]
    return rows


def subscription(visit: Visit) -> Response:
    name, nodes = visit.asked("name"), visit.api.overview.flow().nodes
    drawn = _charts(visit, name)  # which also refuses an unknown name
    node = next((each for each in nodes if name in (each.id, each.status.name)), None)
    if node is None:
        raise NotFound(f"there is no subscription {name!r}")
    own = node.status
    return visit.page(
        "subscription",
        node=node,
        others=[each for each in nodes if each is not node and len(each.sends) == 1],
        groups=visit.api.dead.groups(node.id) if own.dead else [],
        detour=next((each for each in visit.api.control.detours() if each.subscription == own.name), None),
        **drawn,
    )


def workers(visit: Visit) -> Response:
    return visit.page("workers", workers=visit.api.overview.workers())


def activity(visit: Visit) -> Response:
    actions = visit.api.actions(visit.number("before"), _PAGE + 1)
    older = actions[_PAGE - 1].number if len(actions) > _PAGE else None
    return visit.page("activity", actions=actions[:_PAGE], older=older)
