"""Keys and business ids as text. The SQL function `postroad.send` spells them the same way."""

import msgspec


def key_text(value: object) -> str | None:
    """The text of a field's value, or of a tuple of them. None is no key."""
    if type(value) is str:
        return value or '""'
    if value is None:
        return None
    if isinstance(value, tuple):
        if len(value) == 1:
            return key_text(value[0])
        return "/".join((key_text(part) or "").replace("\\", "\\\\").replace("/", "\\/") for part in value)
    plain = msgspec.to_builtins(value)
    return key_text(str(plain)) if isinstance(plain, str) else msgspec.json.encode(plain).decode()
