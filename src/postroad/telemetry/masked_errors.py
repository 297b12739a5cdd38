"""Errors that are safe to hand to log handlers and error trackers."""

import sys
import traceback
from types import FrameType, TracebackType

from postroad.core.errors import describe
from postroad.core.limits import storable
from postroad.core.messages.hidden_errors import HIDDEN, is_own_error
from postroad.core.messages.sensitive import mask_for_log
from postroad.core.messages.types import all_sensitive_names

_MAX_COPIES = 50  # of the errors that one error is chained to or groups


class _Copy(Exception):
    is_hidden = False


def masked_error(error: BaseException, is_sensitive: bool = False) -> BaseException:
    """The error itself, or a copy if any message type has sensitive fields or a log could not write it.

    Error trackers read an error's attributes and its frames' variables, which cannot be masked. So the copy
    has only the class's name, the masked text, and frames without variables. Trackers group it as before.
    If the run `is_sensitive`, the copy has no text at all.
    """
    if isinstance(error, _Copy) and (error.is_hidden or not is_sensitive):
        return error
    if not is_sensitive and not all_sensitive_names() and _can_be_written(error):
        return error
    copies: dict[int, BaseException] = {}

    def copy(original: BaseException | None) -> BaseException | None:
        if original is None or id(original) in copies or len(copies) >= _MAX_COPIES:
            return copies.get(id(original))
        made = copies[id(original)] = _of_same_name(original, is_sensitive)
        made.__traceback__ = _without_variables(original.__traceback__)
        members = original.exceptions if isinstance(original, BaseExceptionGroup) else ()
        made.__cause__, made.__context__ = copy(original.__cause__), copy(original.__context__)
        made.__suppress_context__ = original.__suppress_context__
        for member in filter(None, map(copy, members)):
            made.add_note("".join(traceback.format_exception(member)))
        return made

    return copy(error) or _Copy()


def _can_be_written(error: BaseException) -> bool:
    """A log file would lose the whole record over one lone surrogate."""
    try:
        "".join(traceback.format_exception(error, limit=0)).encode()
    except Exception:
        return False
    return True


def _of_same_name(error: BaseException, is_sensitive: bool) -> BaseException:
    cls = type(error)
    text = describe(error).removeprefix(cls.__name__).removeprefix(": ")
    names = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "is_hidden": is_sensitive}
    if is_sensitive and text and not is_own_error(describe(error)):
        text = HIDDEN
    made: BaseException = type(cls.__name__, (_Copy,), names)(storable(mask_for_log(text)))
    for note in () if is_sensitive else vars(error).get("__notes__", ()):
        made.add_note(storable(mask_for_log(str(note))))
    return made


def _without_variables(original: TracebackType | None) -> TracebackType | None:
    made = None
    for frame, line in reversed(list(traceback.walk_tb(original))):
        made = TracebackType(made, _empty_frame(frame), -1, line or 0)
    return made


def _empty_frame(like: FrameType) -> FrameType:
    """Python makes a frame only by running code, so this runs a call that returns its caller's frame."""
    code = compile("frame()", like.f_code.co_filename, "eval").replace(co_name=like.f_code.co_name)
    frame: FrameType = eval(code, {"__name__": like.f_globals.get("__name__"), "frame": sys._getframe}, {})
    return frame
