"""Runs a source, so that its failures cost the worker's handlers nothing."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence

from postroad.core.backoff import backoff
from postroad.core.errors import describe
from postroad.sending.intake import Intake, Source, WorkerStopping
from postroad.telemetry.logs import log

_MIN_BACKOFF, _MAX_BACKOFF = 0.25, 10.0  # seconds
_MAX_FAILURES = 5  # in a row, after which `--until-idle` stops waiting for the source


def unique_names(sources: Sequence[Source]) -> Iterator[str]:
    """Health is stored by name, so a healthy source would hide the problem of another with its name."""
    seen: Counter[str] = Counter()
    for source in sources:
        seen[source.name] += 1
        yield source.name if seen[source.name] == 1 else f"{source.name} ({seen[source.name]})"


def run_source(source: Source, intake: Intake) -> None:
    """Call `serve` until it returns, and again with backoff after an exception."""
    failures, delays = 0, backoff(_MIN_BACKOFF, _MAX_BACKOFF)
    while True:
        began = time.monotonic()
        try:
            source.serve(intake)
        except WorkerStopping:
            return
        except (Exception, SystemExit) as error:
            log.exception("the source %s failed; starting it again", source.name)
            if time.monotonic() - began > _MAX_BACKOFF:  # it worked for a while, so this is a new problem
                failures, delays = 0, backoff(_MIN_BACKOFF, _MAX_BACKOFF)
            failures += 1
            intake.is_idle = False
            intake.set_problem(describe(error))
            if failures >= _MAX_FAILURES:
                intake.refusal = f"the source {source.name} keeps failing: {describe(error)}"
        else:
            if not intake.stop.is_set():  # A source that was stopped may have left messages unread.
                intake.is_idle = True
            return
        if intake.stop.wait(next(delays)):
            return
        intake.set_problem(None)
