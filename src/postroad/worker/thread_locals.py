"""Ends the values in a `threading.local` with the run that set them, as if each run had a new thread.

Libraries keep the current tenant, user or session there. A real thread for each run would cost several times
as much as the rest of a quick message.
"""

import gc
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from postroad.drivers import internals, registry


class _Saved(threading.local):
    pairs: tuple[tuple[dict[str, Any], dict[str, Any]], ...] = ()  # each local's values, and a copy of them


_saved = _Saved()
_known: list[weakref.ref[threading.local]] = []
_modules_searched = 0


def find() -> bool:
    """Search for the application's locals if it has imported more since. Returns whether it has any."""
    global _known, _modules_searched
    if _modules_searched != (modules := len(sys.modules)):
        # Django's connections last as long as a transaction, and `FreshConnections` replaces them.
        kept = internals.django_connections_local() if registry.is_django_set_up() else None
        classes: set[type] = {threading.local, *_subclasses(threading.local)}
        found = (each for each in gc.get_referrers(*classes) if type(each) in classes)
        _known = [weakref.ref(each) for each in found if each is not kept]
        _modules_searched = modules  # Only now, or another thread would go on without the result.
    return bool(_known)


def _subclasses(cls: type) -> Iterator[type]:
    subclasses: list[type] = cls.__subclasses__()
    for each in subclasses:
        if each.__module__.partition(".")[0] not in {"postroad", *sys.stdlib_module_names}:
            yield each
        yield from _subclasses(each)


@contextmanager
def preserved() -> Iterator[None]:
    """Remember this thread's values, for `restore` and for the end of the block."""
    outer, pairs = _saved.pairs, []
    for reference in _known:
        with suppress(Exception):  # It is gone, or its class's `__init__`, which runs now, has failed.
            values = threading.local.__getattribute__(reference(), "__dict__")  # type: ignore[arg-type]
            pairs.append((values, dict(values)))
    _saved.pairs = tuple(pairs)
    try:
        yield
    finally:
        restore()
        _saved.pairs = outer


def restore() -> None:
    for values, original in _saved.pairs:
        if values or original:
            values.clear()
            values.update(original)
