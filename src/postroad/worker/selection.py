"""Chooses the subscriptions that a worker runs, as `--only` and `--except` do."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from postroad.core.errors import DeclarationError
from postroad.worker.application import Application


def selected(app: Application, only: Iterable[str], exclude: Iterable[str]) -> Application:
    """The relay always runs, as the messages of the chosen handlers could otherwise never leave."""
    names = [each.name for each in app.subscriptions if each.pattern != "relay"]
    wanted, unwanted = (_matching(app.name, names, each) for each in (only, exclude))
    excluded = unwanted | (set(names) - wanted if wanted else set())
    if names and excluded == set(names):
        raise DeclarationError(f"that leaves no subscription of {app.name} to run: exclude fewer")
    return replace(app, excluded=excluded)


def _matching(bus: str, names: Sequence[str], patterns: Iterable[str]) -> set[str]:
    found = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        if not (matches := [name for name in names if name == pattern or fnmatchcase(name, pattern)]):
            raise DeclarationError(
                f"{bus} has no subscription {pattern!r}: choose from {', '.join(sorted(names)) or 'none'}"
            )
        found.update(matches)
    return found
