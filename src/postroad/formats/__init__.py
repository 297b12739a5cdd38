"""Reads and writes files: JSON, CloudEvents, CSV, Excel, XML and EDIFACT. Nothing here uses a store."""

from postroad.formats.detection import format_of
from postroad.formats.edifact import EdifactMessage, Segment, SegmentGroup
from postroad.formats.reading import read_messages, read_records, read_xml
from postroad.formats.records import ReadSettings, Record, UnreadableFile
from postroad.formats.writers import to_csv, to_edifact, to_json, to_xml

__all__ = [
    "EdifactMessage",
    "ReadSettings",
    "Record",
    "Segment",
    "SegmentGroup",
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
