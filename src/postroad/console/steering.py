"""Actions on a subscription: the control bus."""

from starlette.responses import Response

from postroad.console.visit import Visit


def _back(visit: Visit, notice: str) -> Response:
    return visit.done(notice, "/subscription", name=visit.asked("name"))


def pause(visit: Visit) -> Response:
    visit.acting.control.pause(visit.asked("name"))
    return _back(visit, "Paused. What is running finishes, and messages are still accepted.")


def resume(visit: Visit) -> Response:
    visit.acting.control.resume(visit.asked("name"))
    return _back(visit, "Resumed.")


def limit(visit: Visit) -> Response:
    control, name = visit.acting.control, visit.asked("name")
    if "concurrency" in visit.form:
        control.set_concurrency(name, visit.number("concurrency"))
    if "rate" in visit.form:
        control.set_rate(name, visit.number("rate", float))
    return _back(visit, "Set. It holds for all workers, and across restarts.")


def add_detour(visit: Visit) -> Response:
    visit.acting.control.add_detour(visit.asked("name"), visit.field("via"))
    return _back(visit, f"Its messages now pass through {visit.field('via')} first.")


def end_detour(visit: Visit) -> Response:
    visit.acting.control.remove_detour(visit.asked("name"))
    return _back(visit, "Ended the detour.")
