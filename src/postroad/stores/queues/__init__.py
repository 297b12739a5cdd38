"""Unfinished messages, and the workers that hold them."""
