"""Receiving messages over HTTP, and calling HTTP APIs from handlers."""
