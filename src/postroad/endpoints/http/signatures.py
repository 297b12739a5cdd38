"""Signatures by the Standard Webhooks specification, for requests in both directions."""

import base64
import hashlib
import hmac
import re
from contextlib import suppress

from postroad.core.errors import DeclarationError

_SHORTEST = 16
_SHORTEST_KEY = 10  # bytes


def checked_credential(what: str, text: str) -> bytes:
    if not isinstance(text, str) or len(text) < _SHORTEST or not re.fullmatch("[!-~]+", text):
        raise DeclarationError(
            f"a {what} takes at least {_SHORTEST} ASCII characters and no space: "
            "make one with secrets.token_urlsafe()"
        )
    return text.encode()


class Signer:
    """Libraries decode a secret without `whsec_` from base64, and hand-written code does not. Both work."""

    def __init__(self, secret: bytes) -> None:
        encoded = secret.removeprefix(b"whsec_")
        self._keys = []
        with suppress(ValueError):
            # Decoding skips other characters, which could leave a key that is short enough to guess.
            if len(key := base64.b64decode(encoded + b"==")) >= _SHORTEST_KEY or encoded != secret:
                self._keys += [key] if key else []
        if encoded == secret:
            self._keys.append(secret)
        elif not self._keys:
            raise DeclarationError("a secret that starts with whsec_ goes on in base64")

    def signatures(self, id: str, timestamp: str, body: bytes) -> list[bytes]:
        signed = f"{id}.{timestamp}.".encode("latin-1") + body
        return [b"v1," + base64.b64encode(hmac.digest(key, signed, hashlib.sha256)) for key in self._keys]
