"""Makes a handler's child processes behave as those of a plain script do."""

import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import NoReturn

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def restore_signals_in_children() -> None:
    """A forked child would otherwise take a signal as the worker does, and go on running."""
    forking = threading.local()

    def before() -> None:
        # Block the signals, or one that comes just after the fork would still run the worker's handler.
        forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)

    def after() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, forking.mask)

    def after_in_child() -> None:
        if os.getppid() == worker:  # a grandchild keeps what its own parent has set
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
        after()

    worker = os.getpid()
    os.register_at_fork(before=before, after_in_parent=after, after_in_child=after_in_child)


def end_children(all_of_them: bool) -> None:
    """Python ends its daemon processes at exit. The others go only if a run was cut short."""
    for child in multiprocessing.active_children():
        if child.daemon or all_of_them:
            child.terminate()


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()


def exit_now(code: int) -> NoReturn:
    """Without waiting for threads, as one may be a handler that never ends."""
    flush_output()
    os._exit(code)
