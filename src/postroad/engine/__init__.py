"""Runs a bus: the supervisor, its workers, and what they do with each claim."""
