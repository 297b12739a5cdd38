"""Commands, events and documents: the declarations that make a class a message."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from operator import attrgetter
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec

from postroad.core import limits
from postroad.core.errors import DeclarationError, InvalidMessage
from postroad.core.messages.envelope import is_json
from postroad.core.messages.keys import key_text
from postroad.core.messages.topics import check_channel
from postroad.core.messages.versions import NewerVersion, Upcaster, Upcasters
from postroad.core.serialization.codecs import (
    Codec,
    checked_codec,
    field_names,
    json_codec,
    json_names,
    validation_aliases,
)
from postroad.core.serialization.fidelity import RoundTrip

Kind: TypeAlias = Literal["command", "event", "document"]
Fields: TypeAlias = str | tuple[str, ...] | None

Class = TypeVar("Class", bound=type)


class MessageType:
    """What a declaration says of a class."""

    def __init__(
        self,
        cls: type,
        kind: Kind,
        name: str,
        key: Fields,
        id: Fields,
        version: int,
        upcast: Mapping[int, Upcaster] | None = None,
        sensitive: Fields = None,
        codec: Codec | None = None,
    ) -> None:
        if type(version) is not int or not 1 <= version < 2**31:
            raise DeclarationError(f"{cls.__name__}: version= counts from 1, so it cannot be {version!r}")
        self.cls = cls
        self.kind = kind
        self.name = name
        self.version = version
        self.upcasters = Upcasters(cls.__name__, version, upcast or {})
        self.json_names = json_names(cls) if codec is None else field_names(cls)
        self.key_fields = self._existing("key", key)
        self.id_fields = self._existing("id", id)
        self.sensitive = self._sensitive(self._existing("sensitive", sensitive))
        self.codec = json_codec(cls) if codec is None else checked_codec(cls, codec)
        self.round_trip = RoundTrip(cls, self.codec)
        self._is_json = is_json(self.codec.content_type)
        self._key = attrgetter(*self.key_fields) if self.key_fields else None
        self._id = attrgetter(*self.id_fields) if self.id_fields else None

    def _existing(self, option: str, fields: Fields) -> tuple[str, ...]:
        names = tuple(fields) if isinstance(fields, tuple | list) else () if fields is None else (fields,)
        for name in names:
            if name not in self.json_names:
                raise DeclarationError(
                    f"{self.cls.__name__} has no field {name!r} for {option}=: "
                    f"choose from {', '.join(self.json_names)}"
                )
        return names

    def _sensitive(self, fields: tuple[str, ...]) -> frozenset[str]:
        if shown := {*fields} & {*self.key_fields, *self.id_fields}:
            raise DeclarationError(
                f"{self.cls.__name__}: `{min(shown)}` cannot be sensitive, since keys and ids are shown "
                "everywhere: take another field for key= and id=, such as a digest of it"
            )
        aliases = (alias for field in fields for alias in validation_aliases(self.cls, field))
        return frozenset({*fields, *(self.json_names[field] for field in fields), *aliases})

    def check(self) -> None:
        """Raise now if JSON cannot carry one of the fields, rather than at the first message."""
        with suppress(InvalidMessage):
            self.decode(b"")

    def encode(self, message: object) -> bytes:
        """The body for a message, unchecked. `round_trip.encode` makes sure that it reads back the same."""
        try:
            return self.codec.encode(message)
        except DeclarationError:
            raise
        except Exception as error:
            raise self._misfit(error) from None

    def decode(self, body: bytes | None, version: int | None = None) -> Any:
        """The message in a body, which was written as `version` if that is given."""
        if version is not None and version != self.version:
            return self._decode_other(body, version)
        if body is None:
            raise self._misfit(InvalidMessage("it has no body"))
        if len(body) > limits.MAX_NESTING:  # no shorter body can pass a limit
            limits.check_size(body)
            if self._is_json:
                limits.check_nesting(body)
        try:
            return self.codec.decode(body)
        except DeclarationError:
            raise
        except Exception as error:
            raise self._misfit(error) from None

    def _decode_other(self, body: bytes | None, version: int) -> Any:
        if version > self.version:
            raise NewerVersion(self.name, version, self.version)
        try:
            if body is not None and self._is_json:
                limits.check_nesting(body)
                body = self.upcasters.apply(body, version)
            return self.decode(body)
        except (InvalidMessage, ValueError, TypeError, msgspec.MsgspecError) as error:
            raise InvalidMessage(
                f"{error}. It is version {version}, and the code has version {self.version}: "
                f"give {self.cls.__name__} an upcast={{{version}: ...}} that brings it up to date"
            ) from None

    def _misfit(self, error: Exception) -> InvalidMessage:
        if isinstance(error, RecursionError):
            return limits.too_deep()
        return InvalidMessage(f"not a valid {self.cls.__name__}: {error}")

    def key_of(self, message: object) -> str | None:
        key = key_text(self._key(message)) if self._key else None
        return key and limits.check_text("key", key)

    def id_of(self, message: object) -> str | None:
        """The business id, where the type declares one."""
        if self._id is None:
            return None
        value: object = self._id(message)
        if value is None or value == "":
            raise self._misfit(InvalidMessage(f"its id, `{self.id_fields[0]}`, is empty: give it a value"))
        return limits.check_text("id", key_text(value) or "")


_by_class: dict[type, MessageType] = {}
_by_name: dict[str, MessageType] = {}


def is_message(cls: object) -> bool:
    return isinstance(cls, type) and cls in _by_class


def message_type(cls: type) -> MessageType:
    try:
        return _by_class[cls]
    except (KeyError, TypeError):
        raise InvalidMessage(
            f"{getattr(cls, '__name__', cls)} is not a message: "
            "mark its class with @command, @event or @document"
        ) from None


def type_named(name: str) -> MessageType | None:
    """The type that this process declared last under a name."""
    return _by_name.get(name)


def declared_types() -> list[MessageType]:
    return list(_by_name.values())


def sensitive_fields() -> set[tuple[str, str]]:
    """Each type's name with each of its sensitive fields."""
    return {(declared.name, field) for declared in declared_types() for field in declared.sensitive}


class _Declarer:
    def __init__(self, kind: Kind, doc: str) -> None:
        self._kind = kind
        self.__doc__ = doc

    def __call__(
        self,
        name: str,
        *,
        key: Fields = None,
        id: Fields = None,
        version: int = 1,
        upcast: Mapping[int, Upcaster] | None = None,
        sensitive: Fields = None,
        codec: Codec | None = None,
    ) -> Callable[[Class], Class]:
        """Mark a dataclass, Struct or Pydantic model as a message.

        `name` is its type and its default channel. Messages with equal `key` fields keep their
        order, and those with equal `id` fields are repeats of one another, whoever sent them.
        `upcast` maps an older version to a function that turns its fields into the next version's.
        `sensitive` fields are masked in what operators see, and in logs.
        With a `codec`, the body is what that makes of it instead of JSON, and any class will do.
        """
        if not isinstance(name, str):
            raise DeclarationError(f'@{self._kind} needs a name, as in @{self._kind}("orders.place")')
        try:
            check_channel(name)
        except InvalidMessage as error:
            raise DeclarationError(str(error)) from None

        def declare(cls: Class) -> Class:
            declared = MessageType(cls, self._kind, name, key, id, version, upcast, sensitive, codec)
            _by_class[cls] = _by_name[name] = declared
            return cls

        return declare


command = _Declarer("command", "Asks one handler to do something. It waits until there is a handler.")
document = _Declarer("document", "Passes data to one handler. It waits until there is a handler.")
event = _Declarer("event", "Tells every subscription that something happened.")
