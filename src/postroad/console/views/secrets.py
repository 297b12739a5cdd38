"""Reveals a sensitive message's errors to a full operator."""

from postroad.console.context import View

PAGES: dict[str, View] = {}
ACTIONS: dict[str, View] = {}
