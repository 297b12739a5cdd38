"""The options that handlers and patterns share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime
from inspect import iscoroutinefunction
from typing import Any, Literal, TypeAlias, TypedDict, get_args

from postroad.core.durations import Duration, seconds
from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.handlers.retry import Retry
from postroad.core.limits import check_text
from postroad.core.messages.sensitivity import Sensitivity
from postroad.core.messages.topics import check_channel, check_topic

Isolation: TypeAlias = Literal["read committed", "repeatable read", "serializable"]


class CommonOptions(TypedDict, total=False):
    """The options of every handler and pattern, except for the run's timeout. All are optional.

    Attributes:
        name: The subscription's durable name. The default is the function's name.
        was: The subscription's former name, as `"name"` or `"bus/name"`. Its backlog, dead letters and state
            move to the new name.
        on: One or more channels or topic patterns to consume, instead of the message type's own channel. In a
            pattern, `*` matches one word and `#` matches zero or more.
        to: The channel for the messages that the function returns, instead of their types' own.
        where: A predicate on the message. A message that fails it is acknowledged without running the
            function.
        start: Where a new subscription starts in the event log: `"now"` (the default), `"earliest"`, or a
            past time with a zone.
        retry: The number of attempts and the backoff between them. The default is `Retry()`.
        concurrency: The maximum number of runs at once, across all workers.
        rate: The maximum number of runs per second, across all workers.
        tenant_concurrency: The maximum number of runs at once for each tenant, across all workers.
        tenant_rate: The maximum number of runs per second for each tenant, across all workers.
        max_pending: The maximum backlog. At the limit, senders wait and then get `Overloaded`.
        on_dead: Whether a dead letter blocks the later messages of its key (`"hold"`, the default) or lets
            them run (`"skip"`).
        batch: The maximum number of messages that share a transaction, or that a list handler gets at once.
            By default each message has its own transaction, and a list has up to 1,000.
        isolation: The isolation level of the transaction that `db` is in: `"read committed"`, `"repeatable
            read"` or `"serializable"`. The default is the database's.
    """

    name: str
    was: str
    on: str | Sequence[str]
    to: str
    where: Callable[[Any], bool]
    start: Literal["now", "earliest"] | datetime
    retry: Retry
    concurrency: int
    rate: float
    tenant_concurrency: int
    tenant_rate: float
    max_pending: int
    on_dead: Literal["hold", "skip"]
    batch: int
    isolation: Isolation


class HandlerOptions(CommonOptions, total=False):
    """The keyword options of `Handlers.handler` and most patterns: `CommonOptions`, and `timeout`.

    Attributes:
        timeout: The time limit for one run, or None for no limit. The default is 15 minutes. A run that
            exceeds it is a failed attempt.
    """

    timeout: Duration | None


class WaitingOptions(CommonOptions, total=False):
    """The keyword options of patterns that have a `timeout` of their own: `CommonOptions`, and `run_timeout`.

    Attributes:
        run_timeout: The time limit for one run of the function, like a handler's `timeout`.
    """

    run_timeout: Duration | None


@dataclass(frozen=True)
class Options:
    """`HandlerOptions` after validation, with the defaults filled in."""

    name: str
    was: str | None = None
    on: tuple[str, ...] = ()
    to: str | None = None
    where: Callable[[Any], bool] | None = None
    start: Literal["now", "earliest"] | datetime = "now"
    retry: Retry = Retry()  # noqa: RUF009 (it is frozen)
    timeout: float | None = 900.0
    concurrency: int | None = None
    rate: float | None = None
    tenant_concurrency: int | None = None
    tenant_rate: float | None = None
    max_pending: int | None = None
    on_dead: Literal["hold", "skip"] = "hold"
    batch: int | None = None
    isolation: Isolation | None = None
    # Not a user's option: registration fills it in. It is here as the failure policy gets the options.
    sensitivity: Sensitivity = field(default_factory=Sensitivity, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, default_name: str, given: HandlerOptions) -> "Options":
        values: dict[str, Any] = {"name": default_name, **given}
        try:
            known = [each.name for each in fields(cls) if each.init]
            if unknown := values.keys() - known:
                raise DeclarationError(f"there is no option {min(unknown)!r}: choose from {', '.join(known)}")
            on = values.get("on") or ()
            values["on"] = tuple(map(check_topic, on if isinstance(on, list | tuple) else [on]))
            if values.get("timeout") is not None:
                values["timeout"] = seconds("timeout=", values["timeout"], DeclarationError)
            if isinstance(values.get("isolation"), str):  # SQL and SQLAlchemy write levels in capitals.
                values["isolation"] = values["isolation"].lower().replace("_", " ")
            options = cls(**values)
            options._check()
        except (DeclarationError, InvalidMessage) as error:
            raise DeclarationError(f"{values['name']}: {error}") from None
        return options

    def _check(self) -> None:
        check_text("name", self.name, 128)
        if self.to is not None:
            check_channel(self.to)
        start_is_time = isinstance(self.start, datetime) and self.start.tzinfo is not None
        expectations = {
            "name": ("/" not in self.name, "a name without a slash"),
            "was": (self.was is None or isinstance(self.was, str), "a former name, as 'name' or 'bus/name'"),
            "where": (
                self.where is None or (callable(self.where) and not iscoroutinefunction(self.where)),
                "a plain function of the message",
            ),
            "start": (
                start_is_time or self.start in ("now", "earliest"),
                "'now', 'earliest' or a time with a zone",
            ),
            "retry": (isinstance(self.retry, Retry), "a Retry, such as Retry(attempts=3)"),
            "timeout": (self.timeout != 0, "more than zero, or None for no limit"),
            "concurrency": (_is_positive(self.concurrency, int), "a whole number from 1"),
            "rate": (_is_positive(self.rate, float), "a number of messages a second, above zero"),
            "tenant_concurrency": (_is_positive(self.tenant_concurrency, int), "a whole number from 1"),
            "tenant_rate": (
                _is_positive(self.tenant_rate, float),
                "a number of messages a second, above zero",
            ),
            "max_pending": (_is_positive(self.max_pending, int), "a whole number from 1"),
            "on_dead": (self.on_dead in ("hold", "skip"), "'hold' or 'skip'"),
            "batch": (_is_positive(self.batch, int), "a whole number from 1"),
            "isolation": (
                self.isolation in (None, *get_args(Isolation)),
                "'read committed', 'repeatable read' or 'serializable'",
            ),
        }
        for option, (met, expected) in expectations.items():
            if not met:
                raise DeclarationError(f"{option}= takes {expected}, not {getattr(self, option)!r}")


def _is_positive(value: float | None, kind: type) -> bool:
    return value is None or (type(value) in (int, kind) and 0 < value < 2**31)
