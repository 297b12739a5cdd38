"""Reads and writes contracts files, and reads the contracts in a running service's store."""

import json
import os
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

from postroad.core.address import Address
from postroad.core.errors import PostroadError
from postroad.core.subscriptions.contract import Contract
from postroad.operations.access import require_store
from postroad.stores.opening import open_store

MAX_FILE = 32 * 1024 * 1024

Services: TypeAlias = dict[str, Contract]  # by the bus's name


class ContractsUnreadable(PostroadError):
    """A contracts file is missing or cannot be opened."""


class ContractsDamaged(PostroadError):
    """A file's content is not that of a contracts file."""


class _File(msgspec.Struct):
    format: Literal[1]
    services: Services


def read_file(path: Path) -> Services:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE + 1)
    except OSError as error:
        raise ContractsUnreadable(f"cannot read {path}: {error.strerror}") from None
    try:
        if len(content) > MAX_FILE:
            raise ValueError(f"it is over {MAX_FILE // 2**20} MiB")
        return msgspec.convert(json.loads(content, object_pairs_hook=_reject_duplicate_keys), _File).services
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise ContractsDamaged(
            f"{path} is damaged, or no contracts file ({cause}): restore it from version control, "
            "or have its service write it anew with `postroad check --update`"
        ) from None


def _reject_duplicate_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """A bad merge can leave both sides of a conflict in the file, and the last would silently win."""
    members: dict[str, object] = {}
    for name, value in pairs:
        if name in members:
            raise ValueError(f"{name!r} is there twice")
        members[name] = value
    return members


def write_file(path: Path, services: Services) -> None:
    content = msgspec.json.encode(_File(1, dict(sorted(services.items()))))
    target = path.resolve()
    temporary = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        temporary.write_bytes(msgspec.json.format(content) + b"\n")
        temporary.replace(target)
    except OSError as error:
        temporary.unlink(missing_ok=True)
        raise ContractsUnreadable(f"cannot write {path}: {error.strerror}") from None


def read_store(url: str) -> Services:
    """This only reads: it neither creates nor migrates the store."""
    store = open_store(Address.of(url))
    try:
        require_store(store)
        return store.registry.contracts()
    finally:
        store.close()
