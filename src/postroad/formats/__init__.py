"""Files in and out: JSON, CloudEvents, CSV, Excel, XML and EDIFACT. Nothing here touches a store."""

from postroad.formats.edifact import EdifactMessage, Segment, SegmentGroup
from postroad.formats.reading import format_of, read_messages, read_records, read_xml
from postroad.formats.records import Record, Settings, UnreadableFile
from postroad.formats.writers import to_csv, to_edifact, to_json, to_xml

__all__ = [
    "EdifactMessage",
    "Record",
    "Segment",
    "SegmentGroup",
    "Settings",
    "UnreadableFile",
    "format_of",
    "read_messages",
    "read_records",
    "read_xml",
    "to_csv",
    "to_edifact",
    "to_json",
    "to_xml",
]
