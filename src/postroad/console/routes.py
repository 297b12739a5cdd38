"""The console's paths. A page answers GET, and an action answers POST."""

from postroad.console.context import View
from postroad.console.views import controls, dead_letters, pages, secrets, sending, stuck, tap
from postroad.console.views.metrics import metrics

PAGES: dict[str, View] = {
    "/": pages.overview,
    "/dead": pages.dead,
    "/dead/letters": pages.letters,
    "/dead/letter": pages.letter,
    "/dead/confirm": dead_letters.confirm,
    "/search": pages.search,
    "/trace": pages.trace,
    "/workers": pages.workers,
    "/activity": pages.activity,
    "/activity/action": pages.action,
    "/tap": tap.page,
    "/tap/events": tap.events,
    "/metrics": metrics,
    "/subscription": controls.subscription,
    "/waiting": stuck.waiting,
    "/waiting/messages": stuck.messages,
    "/waiting/open": stuck.openings,
    "/waiting/conversation": stuck.conversation,
    "/send": sending.page,
}
ACTIONS: dict[str, View] = {
    "/dead/retry": dead_letters.retry,
    "/dead/discard": dead_letters.discard,
    "/dead/restore": dead_letters.restore,
    "/dead/edit": dead_letters.edit,
    "/dead/dry-run": dead_letters.dry_run,
    "/dead/paced": dead_letters.start_paced,
    "/dead/paced/stop": dead_letters.stop_paced,
    "/dead/export": dead_letters.export,
    "/dead/import": dead_letters.import_letters,
    "/subscription/pause": controls.pause,
    "/subscription/resume": controls.resume,
    "/subscription/trigger": controls.trigger,
    "/subscription/limit": controls.limit,
    "/subscription/detour": controls.add_detour,
    "/subscription/detour/end": controls.end_detour,
    **{f"/waiting/{name}": view for name, view in stuck.ACTIONS.items()},
    "/send/message": sending.send,
    "/reveal": secrets.reveal,
}
