"""Puts the stored values back into an edited body, each with the object that it came from.

Nothing identifies an object in JSON but its place and its visible fields. An edit may change either, and
the other then says which object it is. Where both may have changed, the edit is refused.
"""

from collections.abc import Iterator
from typing import Any

import msgspec

from postroad.core.messages.sensitive import MASK, NOT_JSON, decode_json, encode_json
from postroad.operations.errors import Refused

_ABSENT = msgspec.UNSET
_NO_VALUE = f"the body must be JSON, and may keep {MASK} only where the original has a value"
_canonical = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


def restored_json(edited: bytes, original: bytes, shown: bytes | None) -> bytes:
    """`shown` is the original as the operator saw it, or None if that was hidden whole."""
    try:
        new = decode_json(edited)
        if shown is None:
            raise Refused(f"the original is hidden whole, so {MASK} stands for nothing: give every value")
        seen = decode_json(shown)
        return encode_json(_Restorer(seen).restored(new, seen, decode_json(original), "$"))
    except NOT_JSON:
        raise Refused(_NO_VALUE) from None


class _Restorer:
    def __init__(self, shown: Any) -> None:
        self._shown_objects = set(map(_canonical, _objects_in(shown)))

    def restored(self, new: Any, shown: Any, original: Any, path: str) -> Any:
        if not _has_mask(new):
            return new
        if type(new) is not type(shown) or (new == MASK and shown != MASK):
            raise Refused(f"{_NO_VALUE}, and it has none at `{path}`")
        if new == MASK:
            return original
        if isinstance(new, list):
            return self._list(new, shown, original, path)
        if new != shown and _canonical(new) in self._shown_objects:
            raise _unclear(path, "it now looks like another one")
        return self._object(new, shown, original, path)

    def _object(self, new: dict[str, Any], shown: dict[str, Any], original: Any, path: str) -> Any:
        changed = [name for name in {**shown, **new} if new.get(name, _ABSENT) != shown.get(name, _ABSENT)]
        owners = [name for name in changed if _is_owner(new.get(name)) or _is_owner(shown.get(name))]
        # Its own visible fields may have been swapped with those of an object inside it.
        has_own_change = MASK in new.values() and len(changed) > len(owners)
        if len(owners) + has_own_change > 1 and any(_is_owner(new.get(name)) for name in owners):
            raise _unclear(path, "several of its parts with masked fields have changed")
        return {
            name: self.restored(each, shown.get(name), original.get(name), f"{path}.{name}")
            for name, each in new.items()
        }

    def _list(self, new: list[Any], shown: list[Any], original: list[Any], path: str) -> Any:
        if len(new) == len(shown):
            changed = [a for a, b in zip(new, shown, strict=True) if a != b and _has_mask([a, b])]
            sources = list(range(len(new))) if len(changed) <= 1 else _moved(new, shown, original, path)
        else:
            sources = _moved(new, shown, original, path)
        return [
            self.restored(each, shown[source], original[source], f"{path}[{at}]") if _has_mask(each) else each
            for at, (each, source) in enumerate(zip(new, sources, strict=True))
        ]


def _moved(new: list[Any], shown: list[Any], original: list[Any], path: str) -> list[int]:
    """For each item with a mask, the index that it had. It must look exactly as it did."""
    before, sources = _places(shown), [0] * len(new)
    for look, places in _places(new).items():
        where = f"{path}[{places[0]}]"
        if (earlier := before.get(look)) is None:
            raise _unclear(where, "it is new or changed, and other items have changed or moved too")
        if len(places) > len(earlier):
            raise _unclear(where, "it is there more often than before")
        if places != earlier and any(original[each] != original[earlier[0]] for each in earlier):
            raise _unclear(where, "several items look like it, and they have moved")
        for place, source in zip(places, earlier, strict=False):
            sources[place] = source
    return sources


def _places(items: list[Any]) -> dict[bytes, list[int]]:
    places: dict[bytes, list[int]] = {}
    for at, each in enumerate(items):
        if _has_mask(each):
            places.setdefault(_canonical(each), []).append(at)
    return places


def _unclear(path: str, why: str) -> Refused:
    return Refused(
        f"it is unclear whose masked values belong at `{path}`, as {why}: "
        f"save one change or one reordering at a time, or write the values in place of {MASK}"
    )


def _members(value: Any) -> Any:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _has_mask(value: Any) -> bool:
    return value == MASK or any(map(_has_mask, _members(value)))


def _is_owner(value: Any) -> bool:
    return value != MASK and _has_mask(value)


def _objects_in(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and _has_mask(value):
        yield value
    for each in _members(value):
        yield from _objects_in(each)
