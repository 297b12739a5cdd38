"""Formats logs as text or as JSON Lines, for an application that has not set up logging itself."""

import logging
import sys
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from postroad.cli.output import escape, escaped_json
from postroad.core.messages.sensitive import MASK, FieldNames
from postroad.core.messages.types import all_sensitive_names
from postroad.core.runs.unit_of_work import current_work
from postroad.telemetry.logs import FIELD_PREFIX, enable_logger, log, masked_text
from postroad.telemetry.masked_errors import masked_error
from postroad.worker.tracebacks import traceback_of

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}
_MAX_DEPTH = 20  # of a value in `extra=`, which may contain itself


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time, own = self.formatTime(record, "%Y-%m-%d %H:%M:%S"), _own_fields(record)
        # Postroad's own lines name their message in their text.
        label = "" if record.name == log.name else "".join(f"{each}: " for each in own.values())
        line = f"{time} {record.levelname:<7} {escape(label + masked_text(record.getMessage()))}"
        return "\n".join([line, *(f"    {escape(part)}" for part in _traceback(record).splitlines())])


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        structured = dict(record.msg) if isinstance(record.msg, dict) else {}  # as structlog passes it
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": _plain(structured.pop("event", "") if structured else record.getMessage()),
            **_own_fields(record),
        }
        if trace := _traceback(record):
            entry["traceback"] = _encodable(trace)
        extra = structured | {
            name: value
            for name, value in vars(record).items()
            if name not in _STANDARD_ATTRIBUTES and not str(name).startswith((FIELD_PREFIX, "_"))
        }
        for name, value in _plain_mapping(extra, 0).items():
            entry[f"extra_{name}" if name in entry else name] = value
        return escaped_json(entry)


def _own_fields(record: logging.LogRecord) -> dict[str, object]:
    return {
        name.removeprefix(FIELD_PREFIX): value
        for name, value in vars(record).items()
        if str(name).startswith(FIELD_PREFIX) and value is not None
    }


def _traceback(record: logging.LogRecord) -> str:
    error = record.exc_info[1] if record.exc_info else None
    return masked_text((traceback_of(error) if error else "") + (record.stack_info or ""))


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _plain(value: object, depth: int = 0) -> object:
    """A value as JSON can hold it, with sensitive fields masked."""
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, Mapping) and depth < _MAX_DEPTH:
        return _plain_mapping(value, depth)
    if isinstance(value, list | tuple | set | frozenset) and depth < _MAX_DEPTH:
        return [_plain(each, depth + 1) for each in value]
    if isinstance(value, BaseException) and (work := current_work.get()):
        value = masked_error(value, work.is_sensitive)
    return _encodable(masked_text(str(value)))


def _plain_mapping(values: Mapping[str, object], depth: int) -> dict[str, object]:
    hidden = FieldNames(all_sensitive_names())
    return {
        _encodable(str(name)): MASK if str(name) in hidden else _plain(value, depth + 1)
        for name, value in values.items()
    }


def configure_logging(as_json: bool, level: str | None) -> None:
    """The application's handlers and levels stay, except that `as_json` reformats those for the terminal."""
    root, formatter = logging.getLogger(), _JsonFormatter() if as_json else _TextFormatter()
    enable_logger()
    if not root.handlers:
        handler = logging.StreamHandler()
        handler.setFormatter(formatter)
        handler.addFilter(_has_no_other_handler)
        root.addHandler(handler)
        if level or root.level == logging.WARNING:
            root.setLevel((level or "info").upper())
    if level:
        log.setLevel(level.upper())
    if as_json:
        for each in _terminal_handlers():
            each.setFormatter(formatter)


def _has_no_other_handler(record: logging.LogRecord) -> bool:
    """A line that one of the application's own handlers has printed must not be printed twice."""
    logger = logging.getLogger(record.name)
    while logger.parent:
        if any(
            _prints(each) and record.levelno >= each.level and each.filter(record) for each in logger.handlers
        ):
            return False
        logger = logger.parent
    return True


def _prints(handler: logging.Handler) -> bool:
    return isinstance(handler, logging.StreamHandler) and handler.stream in (sys.stdout, sys.stderr)


def _terminal_handlers() -> Iterator[logging.Handler]:
    root = logging.getLogger()
    for logger in [root, *root.manager.loggerDict.values()]:
        if isinstance(logger, logging.Logger):
            yield from filter(_prints, logger.handlers)
