"""Reads rows from a partner's folder or mailbox, and writes a file for each to a folder."""

import json
import os
import ssl
from dataclasses import dataclass

from postroad import Bus, command, document
from postroad.core.messages import chunks
from postroad.endpoints import File, FolderSink, FolderSource, MailSource
from tests.support.database import connection_type, execute

Db = connection_type(os.environ["POSTROAD_STORE"])
URL, OPTIONS = os.environ["PARTNER_URL"], json.loads(os.environ["PARTNER_OPTIONS"])


@command("partner.row", key="account")
@dataclass
class Row:
    account: str
    number: int


@document("partner.note")
@dataclass
class Note(File):
    pass


bus = Bus("depot")
if URL.startswith("imaps"):
    tls = ssl.create_default_context(**OPTIONS)
    bus.add_source(MailSource(URL, Row, senders="@supplier.example", every=0.1, ssl_context=tls))
elif os.environ["PARTNER_ROLE"] == "source":
    bus.add_source(FolderSource(URL, Row, quiet=0, every=0.1, storage_options=OPTIONS))
else:
    bus.include(FolderSink(URL, Note, storage_options=OPTIONS))

if os.environ.get("SMALL_COMMITS"):  # so that a fault can fall in the middle of a file
    chunks._MAX_MESSAGES = 5


@bus.handler
def keep(row: Row, db: Db) -> None:
    execute(db, "insert into seen (number) values (?)", row.number)
