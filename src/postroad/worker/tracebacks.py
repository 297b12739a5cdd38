"""An error's traceback as a dead letter keeps it: from the user's own function on."""

import re
import traceback
from contextlib import suppress
from pathlib import PurePath
from types import FrameType, TracebackType
from typing import Any

from postroad.core.errors import describe
from postroad.core.limits import storable
from postroad.core.messages.hidden_errors import Sealed, class_and_place, is_own_error
from postroad.telemetry.masked_errors import masked_error

_CALLERS = ("postroad.", "asyncio.", "concurrent.futures.")
_APPLICATIONS = ("postroad.demo.",)
# A workflow's invalid call is raised outside its function, so only the text has the place.
_WORKFLOW_STEP = re.compile(r"Reject: step \d+ of (?P<name>\S+), at (?P<line>\S+\.py:\d+): ")


def traceback_of(error: BaseException) -> str:
    start = _from_users_frame(error.__traceback__)
    try:
        return "".join(traceback.format_exception(type(error), error, start))
    except BaseException:  # formatting runs the error's own code, such as a `__getattr__`
        return "".join(traceback.format_tb(start))


def hidden_error(error: BaseException) -> tuple[str, str | None]:
    """The error and the traceback to store for a run that touched a sensitive message."""
    text = storable(describe(error))
    is_own = is_own_error(text)
    if is_own and not error.__traceback__:
        return text, None
    shown = text if is_own else class_and_place(type(error).__name__, _place(error), _http_status(error))
    sealed = Sealed("", text, None)
    if error.__traceback__:
        sealed.shown = storable(traceback_of(masked_error(error, is_sensitive=True)))
        sealed.traceback = storable(traceback_of(error))
    return storable(shown), sealed.encode()


def _place(error: BaseException) -> str | None:
    """The deepest line of the application's own package, since one inside a library tells less."""
    if step := _WORKFLOW_STEP.match(describe(error)):
        return f"{step['line']} in {step['name']}"
    frames = list(traceback.walk_tb(_from_users_frame(error.__traceback__)))
    if not frames:
        return None
    frame, line = next(each for each in reversed(frames) if _package(each[0]) == _package(frames[0][0]))
    file, function = (
        re.sub(r"\s", "_", each) for each in (PurePath(frame.f_code.co_filename).name, frame.f_code.co_name)
    )
    return f"{file}:{line or 0} in {function}"


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _http_status(error: Any) -> int | None:
    """One line that makes a request fails for many causes, which only the status tells apart."""
    with suppress(Exception):
        if 100 <= (status := int(error.response.status_code)) <= 599:
            return status
    return None


def _from_users_frame(whole: TracebackType | None) -> TracebackType | None:
    """All of it, if the error came from Postroad alone."""
    rest = whole
    while rest:
        module = str(rest.tb_frame.f_globals.get("__name__"))
        if module.startswith(_APPLICATIONS) or not module.startswith(_CALLERS):
            return rest
        rest = rest.tb_next
    return whole
