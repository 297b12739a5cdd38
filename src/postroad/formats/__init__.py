"""Files in and out: JSON, CloudEvents, CSV, Excel, XML and EDIFACT. Nothing here touches a store."""

from postroad.formats.reading import format_of, read_messages, read_records
from postroad.formats.records import Record, Settings, UnreadableFile

__all__ = ["Record", "Settings", "UnreadableFile", "format_of", "read_messages", "read_records"]
