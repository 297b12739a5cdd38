"""Users' text stays text on a terminal."""

import re

import msgspec

# C0 and C1 controls, lone surrogates, line separators, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """One line, with control characters spelled out."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def harmless_json(value: object) -> str:
    """One line of JSON, with escapes also for the controls that JSON itself allows."""
    json = msgspec.json.encode(value, enc_hook=str).decode()
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", json)
