"""Formats logs as text or as JSON Lines."""

import logging
from datetime import UTC, datetime

from postroad.cli.output import escape, escaped_json
from postroad.core.messages.sensitive import mask_for_log


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        line = f"{time} {record.levelname:<7} {escape(mask_for_log(record.getMessage()))}"
        trace = mask_for_log(self.formatException(record.exc_info)) if record.exc_info else ""
        return "\n".join([line, *(f"    {escape(part)}" for part in trace.splitlines())])


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": _encodable(record.getMessage()),
            **{name: value for name, value in getattr(record, "fields", {}).items() if value is not None},
        }
        if record.exc_info:
            entry["traceback"] = _encodable(self.formatException(record.exc_info))
        return escaped_json(entry)


def _encodable(text: str) -> str:
    return mask_for_log(text).encode(errors="backslashreplace").decode()


def configure_logging(as_json: bool, level: str) -> None:
    """An application that has set up logging keeps its own handlers, unless JSON is asked for."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    logging.basicConfig(handlers=[handler], level=level.upper(), force=as_json)
    logging.getLogger("postroad").setLevel(level.upper())
