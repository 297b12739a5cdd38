"""Reads payments from a folder. Nothing handles them, so that only the reading is measured."""

import json
import os

from benchmarks.apps import payments
from postroad import Bus
from postroad.endpoints import FolderSource

bus = Bus("folders")
if url := os.environ.get("FOLDER"):
    options = json.loads(os.environ["FOLDER_OPTIONS"])
    bus.add_source(FolderSource(url, payments.ApplyPayment, quiet=0, every=0.2, storage_options=options))
