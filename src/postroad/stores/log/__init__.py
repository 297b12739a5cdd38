"""The log, which holds every accepted message until its retention ends."""
