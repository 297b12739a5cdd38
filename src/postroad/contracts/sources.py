"""Where contracts are kept: in a file, and in the store of a running service."""

import json
import os
from pathlib import Path
from typing import Literal, TypeAlias

import msgspec

from postroad.core.address import Address
from postroad.core.errors import PostroadError
from postroad.core.handlers.contract import Contract
from postroad.operations.access import Access
from postroad.stores.opening import open_store
from postroad.stores.subscriptions.contracts import recorded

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
        return msgspec.convert(json.loads(content, object_pairs_hook=_once_each), _File).services
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise ContractsDamaged(
            f"{path} is damaged, or no contracts file ({cause}): restore it from version control, "
            "or have its service write it anew with `postroad check --update`"
        ) from None


def _once_each(pairs: list[tuple[str, object]]) -> dict[str, object]:
    """A careless merge leaves both sides of a conflict, and the last would win unseen."""
    members: dict[str, object] = {}
    for name, value in pairs:
        if name in members:
            raise ValueError(f"{name!r} is there twice")
        members[name] = value
    return members


def write_file(path: Path, services: Services) -> None:
    content = msgspec.json.encode(_File(1, dict(sorted(services.items()))))
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        draft.write_bytes(msgspec.json.format(content) + b"\n")
        draft.replace(target)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise ContractsUnreadable(f"cannot write {path}: {error.strerror}") from None


def read_store(url: str) -> Services:
    """It only reads, and so neither creates nor migrates a store."""
    store = open_store(Address.of(url))
    try:
        with Access(store, "check").reading() as sql:
            return recorded(sql)
    finally:
        store.close()
