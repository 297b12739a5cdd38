"""An error's traceback as a dead letter keeps it: from the user's own function on."""

import traceback
from types import TracebackType

_CALLERS = ("postroad.", "asyncio.", "concurrent.futures.")
_APPLICATIONS = ("postroad.demo.",)


def traceback_of(error: BaseException) -> str:
    start = _from_users_frame(error.__traceback__)
    try:
        return "".join(traceback.format_exception(type(error), error, start))
    except BaseException:  # formatting runs the error's own code, such as a `__getattr__`
        return "".join(traceback.format_tb(start))


def _from_users_frame(whole: TracebackType | None) -> TracebackType | None:
    """All of it, if the error came from Postroad alone."""
    rest = whole
    while rest:
        module = str(rest.tb_frame.f_globals.get("__name__"))
        if module.startswith(_APPLICATIONS) or not module.startswith(_CALLERS):
            return rest
        rest = rest.tb_next
    return whole
