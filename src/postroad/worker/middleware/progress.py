"""Stores what `ctx.progress` reports: in the background, and all of it before the run's commit."""

import threading
from concurrent.futures import Future
from itertools import groupby
from operator import itemgetter

import msgspec

from postroad.core import limits
from postroad.core.errors import InvalidMessage, StoreError
from postroad.core.messages.delivery import Delivery
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.stores.log.conversations import Progress
from postroad.telemetry.logs import report_transient_error
from postroad.worker.middleware_protocol import Middleware, Step
from postroad.worker.runtime import Runtime

MAX_REPORTS, MAX_BYTES = 100_000, 64 * 1024 * 1024  # for one run


class ProgressReporting(Middleware):
    def __init__(self, runtime: Runtime, commits: bool) -> None:
        self._runtime = runtime
        self._commits = commits

    def around_step(self, step: Step) -> Step:
        async def reporting(work: UnitOfWork) -> None:
            reporter = _Reporter(self._runtime, work, self._commits)
            work.report_progress = reporter.report
            try:
                await step(work)
            finally:
                work.report_progress = None
                if writing := reporter.writing:
                    await self._runtime.blocking(writing.result)

        return reporting


class _Reporter:
    """Values that are reported during one write share the next."""

    def __init__(self, runtime: Runtime, work: UnitOfWork, commits: bool) -> None:
        self.writing: Future[None] | None = None
        self._runtime, self._scope, self._commits = runtime, work.scope, commits
        self._lock = threading.Lock()
        self._pending: list[tuple[str, Progress]] = []
        self._begun: set[str] = set()
        self._count = self._bytes = 0

    def report(self, delivery: Delivery, value: object) -> None:
        text = _encoded(value)
        with self._lock:
            self._count, self._bytes = self._count + 1, self._bytes + len(text)
            if self._count > MAX_REPORTS or self._bytes > MAX_BYTES:
                raise InvalidMessage(
                    f"one run may report {MAX_REPORTS:,} values or 64 MiB: report less often"
                )
            if self._commits:
                progress = Progress(delivery.message, self._scope.now(), self._scope.options.name, text)
                self._pending.append((delivery.correlation_id or delivery.id, progress))
                self.writing = self.writing or self._runtime.threads.submit(self._write)

    def _write(self) -> None:
        while pending := self._take():
            for correlation_id, reports in groupby(pending, itemgetter(0)):
                try:
                    self._append(correlation_id, [progress for _, progress in reports])
                except StoreError as error:  # Lost progress is no reason to run a handler again.
                    report_transient_error(error)

    def _take(self) -> list[tuple[str, Progress]]:
        with self._lock:
            pending, self._pending = self._pending, []
            if not pending:
                self.writing = None
            return pending

    def _append(self, correlation_id: str, progress: list[Progress]) -> None:
        conversations = self._runtime.store.conversations
        # The messages that led to this run go first, so that a late watcher sees things in their order.
        earlier = set() if correlation_id in self._begun else conversations.messages(correlation_id)
        conversations.append(correlation_id, earlier, progress)
        self._begun.add(correlation_id)


def _encoded(value: object) -> str:
    try:
        encoded = msgspec.json.encode(value, enc_hook=_model_fields)
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise InvalidMessage(f"progress must be something that JSON can hold: {error}") from None
    if len(encoded) > limits.MAX_PROGRESS:
        raise InvalidMessage(
            f"the progress is {len(encoded):,} bytes and the limit is 64 KiB: report less at once"
        )
    limits.check_nesting(encoded)
    return encoded.decode()


def _model_fields(value: object) -> object:
    if dump := getattr(value, "model_dump", None):
        return dump(mode="json", by_alias=True)
    raise TypeError(f"it has a {type(value).__name__}")
