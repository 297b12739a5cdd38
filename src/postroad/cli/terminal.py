"""Users' text stays text on a terminal."""

import re
from collections.abc import Callable

# C0 and C1 controls, lone surrogates, line separators, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def _as_python(character: str) -> str:
    return character.encode("unicode_escape").decode()


def harmless(text: str, spell: Callable[[str], str] = _as_python) -> str:
    """One line, with control characters spelled out."""
    return _UNSAFE.sub(lambda found: spell(found[0]), text)
