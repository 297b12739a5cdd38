"""Connects a bus to other systems: folders, mail, HTTP, the claim check, and sources of your own."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from postroad.core.messages.blobs import Blob
from postroad.endpoints.blobs.claim_check import ClaimCheck
from postroad.endpoints.files import Attachment, File
from postroad.endpoints.folders.sink import FolderSink
from postroad.endpoints.folders.source import FolderSource
from postroad.endpoints.mail.source import MailSource
from postroad.sending.intake import Intake, Source, WorkerStopping

if TYPE_CHECKING:
    from postroad.endpoints.http.client import AsyncHttpClient, HttpClient, HttpFailed, HttpRefused
    from postroad.endpoints.http.source import HttpSource

__all__ = [
    "AsyncHttpClient",
    "Attachment",
    "Blob",
    "ClaimCheck",
    "File",
    "FolderSink",
    "FolderSource",
    "HttpClient",
    "HttpFailed",
    "HttpRefused",
    "HttpSource",
    "Intake",
    "MailSource",
    "Source",
    "WorkerStopping",
]


def __getattr__(name: str) -> Any:
    """Import the HTTP classes on first use, because Starlette and httpx are slow to import."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(".http.source" if name == "HttpSource" else ".http.client", __name__), name)
