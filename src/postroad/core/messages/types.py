"""Commands, events and documents: the declarations that make a class a message."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, cached_property
from typing import Any, Literal, TypeAlias, TypedDict, TypeVar, Unpack

import msgspec

from postroad.core import limits
from postroad.core.errors import CodecUnavailable, DeclarationError, InvalidMessage
from postroad.core.messages.blobs import Blob
from postroad.core.messages.field_paths import FieldPath, getter, resolve
from postroad.core.messages.keys import key_text
from postroad.core.messages.nested_fields import classes_in, is_fully_defined, names_to_mask
from postroad.core.messages.scheduling import checked_priority, tenant_text
from postroad.core.messages.topics import check_channel
from postroad.core.messages.versions import NewerVersion, Upcaster, Upcasters
from postroad.core.serialization.codecs import Codec, json_codec, json_names
from postroad.core.serialization.content_types import is_json
from postroad.core.serialization.custom import CodecFactory, CustomCodec, field_names
from postroad.core.serialization.round_trip import RoundTrip
from postroad.core.serialization.schemas import Schema, json_schema

Kind: TypeAlias = Literal["command", "event", "document"]
Fields: TypeAlias = str | tuple[str, ...] | None

Class = TypeVar("Class", bound=type)


class MessageOptions(TypedDict, total=False):
    """The keyword options of `command`, `event` and `document`. All are optional.

    A field may be a dotted path into nested classes or dicts, such as `"product.id"`.

    Attributes:
        key: A field, or a tuple of fields. Messages with equal keys are handled in the order they were
            sent. Without a key, or where its value is None, there is no ordering.
        id: A field, or a tuple of fields, that is a business id. Messages with equal ids on one channel
            are duplicates, whoever sent them. If their bodies or tenants differ, the later one is a conflict.
        tenant: A field, or a tuple of fields, that says whom the message is for. A subscription serves its
            tenants in turn. Where the value is None, a message that a handler sends inherits the tenant.
        priority: A whole number from -100 to 100. Higher goes first, and the default is 0.
        version: The version of the body's schema, counting from 1.
        upcast: Maps an older version to a function that converts its fields, as a dict, to those of the
            next version. It needs JSON bodies.
        sensitive: A field, or a tuple of fields, to mask in what operators see, also where this class is
            nested in another. The errors of such a message are shown as their class and place.
        codec: A `postroad.codecs.Codec`, or a factory that takes the class and returns one. It replaces
            the built-in JSON encoding, and lets any class be a message.
        local: Keep its messages in the store. They are neither published to a broker nor read from one.
    """

    key: Fields
    id: Fields
    tenant: Fields
    priority: int
    version: int
    upcast: Mapping[int, Upcaster] | None
    sensitive: Fields
    codec: Codec[Any] | CodecFactory | None
    local: bool


class MessageType:
    """A declared message class: its name, kind, version, key, id, tenant, priority and codec."""

    def __init__(
        self,
        cls: type,
        kind: Kind,
        name: str,
        key: Fields = None,
        id: Fields = None,
        version: int = 1,
        upcast: Mapping[int, Upcaster] | None = None,
        sensitive: Fields = None,
        codec: Codec[Any] | CodecFactory | None = None,
        tenant: Fields = None,
        priority: int = 0,
        local: bool = False,
    ) -> None:
        if type(version) is not int or not 1 <= version < 2**31:
            raise DeclarationError(f"{cls.__name__}: version= counts from 1, so it cannot be {version!r}")
        try:
            self.priority = checked_priority(priority)
        except InvalidMessage as error:
            raise DeclarationError(f"{cls.__name__}: {error}") from None
        self.cls = cls
        self.kind = kind
        self.name = name
        self.version = version
        self.upcasters = Upcasters(cls.__name__, version, upcast or {})
        self.json_names = json_names(cls) if codec is None else field_names(cls)
        self.is_local = local
        self.paths: dict[str, FieldPath] = {}  # those that the options name
        self.key_fields = self._existing("key", key)
        self.id_fields = self._existing("id", id)
        self.tenant_fields = self._existing("tenant", tenant)
        self.sensitive_paths = self._existing("sensitive", sensitive)
        self._check_shown(self.key_fields + self.id_fields, "keys and ids", "key= and id=")
        self._check_shown(self.tenant_fields, "tenants", "tenant=")
        masked = {field: self.paths[field].last_names[1] for field in self.sensitive_paths}
        self.codec: Codec[Any] = json_codec(cls) if codec is None else CustomCodec(cls, codec, masked)
        self.skips_tombstones = isinstance(self.codec, CustomCodec) and self.codec.skips_tombstones
        self.round_trip = RoundTrip(cls, self.codec)
        self._is_json = is_json(self.codec.content_type)
        if upcast and not self._is_json:
            raise DeclarationError(
                f"{cls.__name__}: upcast= works on JSON, and the codec writes {self.codec.content_type}: "
                "make its decode read the older bodies too"
            )
        self._key = getter(self.key_fields) if self.key_fields else None
        self._id = getter(self.id_fields) if self.id_fields else None
        self._tenant = getter(self.tenant_fields) if self.tenant_fields else None

    def _existing(self, option: str, fields: Fields) -> tuple[str, ...]:
        names = tuple(fields) if isinstance(fields, tuple | list) else () if fields is None else (fields,)
        for name in names:
            self.paths[name] = resolve(self.cls, option, name)
        return names

    def _check_shown(self, fields: tuple[str, ...], what: str, options: str) -> None:
        """Refuse a field that this class, one of its bases or a class on its path declares sensitive."""
        for field in fields:
            steps, owners = field.split("."), self.paths[field].owners
            if field in self.sensitive_paths or any(
                owner and ".".join(steps[at:]) in _sensitive_paths(owner) for at, owner in enumerate(owners)
            ):
                raise DeclarationError(
                    f"{self.cls.__name__}: `{field}` cannot be sensitive, since {what} are shown "
                    f"everywhere: take another field for {options}, such as a digest of it"
                )

    @property
    def sensitive(self) -> frozenset[str]:
        """The names to mask in its bodies, which include those of the classes that it nests or extends."""
        return sensitive_names(self.cls)

    @cached_property
    def may_hide_blobs(self) -> bool:
        """Whether it has a `Blob` field, and a codec that need not write the reference as text."""
        return isinstance(self.codec, CustomCodec) and Blob in classes_in(self.cls)

    def written(self, fields: tuple[str, ...]) -> list[str]:
        """The names or dotted paths that a body has for the fields of one of the options."""
        return [self.paths[field].written for field in fields]

    @cached_property
    def schema(self) -> Schema | None:
        """The JSON Schema of its fields, or None if they cannot be described."""
        return self.codec.json_schema() if isinstance(self.codec, CustomCodec) else json_schema(self.cls)

    def check(self) -> None:
        """Raise at start-up, instead of at the first message, if JSON cannot carry one of the fields."""
        with suppress(InvalidMessage, CodecUnavailable):
            self.decode(b"")

    def encode(self, message: object) -> bytes:
        """Encode a message without the round-trip check, which `round_trip.encode` adds."""
        try:
            return self.codec.encode(message)
        except (DeclarationError, CodecUnavailable):
            raise
        except Exception as error:
            raise self._invalid(error) from None

    def decode(self, body: bytes | None, version: int | None = None) -> Any:
        """Decode a body, upcasting it first if `version` is older than the declared version."""
        if version is not None and version != self.version:
            return self._decode_other_version(body, version)
        if body is None:
            raise self._invalid(InvalidMessage("it has no body"))
        if len(body) > limits.MAX_NESTING:  # A shorter body cannot exceed a limit.
            limits.check_size(body)
            if self._is_json:
                limits.check_nesting(body)
        try:
            return self.codec.decode(body)
        except (DeclarationError, CodecUnavailable):
            raise
        except Exception as error:
            raise self._invalid(error) from None

    def _decode_other_version(self, body: bytes | None, version: int) -> Any:
        if version > self.version:
            raise NewerVersion(self.name, version, self.version)
        try:
            if body is not None and self._is_json:
                limits.check_nesting(body)
                body = self.upcasters.apply(body, version)
            return self.decode(body)
        except (InvalidMessage, ValueError, TypeError, msgspec.MsgspecError) as error:
            remedy = (
                f"give {self.cls.__name__} an upcast={{{version}: ...}} that brings it up to date"
                if self._is_json
                else "make the codec's decode read that version too"
            )
            raise InvalidMessage(
                f"{error}. It is version {version}, and the code has version {self.version}: {remedy}"
            ) from None

    def _invalid(self, error: Exception) -> InvalidMessage:
        if isinstance(error, RecursionError):
            return limits.too_deep()
        return InvalidMessage(f"not a valid {self.cls.__name__}: {error}")

    def key_of(self, message: object) -> str | None:
        key = key_text(self._key(message)) if self._key else None
        return key and limits.check_text("key", key)

    def tenant_of(self, message: object) -> str | None:
        value = self._tenant(message) if self._tenant else None
        return None if value is None else tenant_text(value)

    def id_of(self, message: object) -> str | None:
        """Return the business id, or None if the type declares none."""
        if self._id is None:
            return None
        value: object = self._id(message)
        if value is None or value == "":
            raise self._invalid(InvalidMessage(f"its id, `{self.id_fields[0]}`, is empty: give it a value"))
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
    """Return the type that this process declared most recently under a name."""
    return _by_name.get(name)


def declared_types() -> list[MessageType]:
    return list(_by_name.values())


def _sensitive_paths(cls: type) -> tuple[str, ...]:
    """A generic Pydantic model with its arguments filled in is a subclass, too."""
    return tuple(
        path for base in cls.__mro__ if base in _by_class for path in _by_class[base].sensitive_paths
    )


@cache
def sensitive_names(cls: type) -> frozenset[str]:
    """Return the names to mask in the JSON of any class, which need not be a message."""
    if not any(each.sensitive_paths for each in list(_by_class.values())):
        return frozenset()
    final = _final_sensitive_names(cls)
    return names_to_mask(cls, _sensitive_paths) if final is None else final


@cache
def _final_sensitive_names(cls: type) -> frozenset[str] | None:
    """Only a new declaration can change these, so they are kept when a worker starts."""
    return names_to_mask(cls, _sensitive_paths) if is_fully_defined(cls) else None


@cache
def all_sensitive_names() -> frozenset[str]:
    return frozenset(field for _, field in sensitive_fields())


def forget_sensitive_names() -> None:
    """They are worked out again, since a class that an annotation names may have been defined meanwhile."""
    sensitive_names.cache_clear()
    all_sensitive_names.cache_clear()


def sensitive_fields() -> set[tuple[str, str]]:
    """Return every pair of a type's name and one of its sensitive fields."""
    return {(declared.name, field) for declared in declared_types() for field in declared.sensitive}


def command(name: str, **options: Unpack[MessageOptions]) -> Callable[[Class], Class]:
    """Declare a command: a message that asks one handler to do something.

    A command stays queued until its channel has a handler.

    Args:
        name: The name of the message type, and its default channel, such as `"orders.place"`.
        **options: `key`, `id`, `tenant`, `priority`, `version`, `upcast`, `sensitive`, `codec` and `local`.
            See `MessageOptions`.

    Returns:
        A decorator for a dataclass, `msgspec.Struct` or Pydantic model, which returns the class unchanged.

    Raises:
        DeclarationError: The name, the class or an option is invalid.
    """
    return _declarer("command", name, options)


def event(name: str, **options: Unpack[MessageOptions]) -> Callable[[Class], Class]:
    """Declare an event: a message that tells every subscriber that something happened.

    An event without subscribers only stays in the log, for the retention period.

    Args:
        name: The name of the message type, and its default channel, such as `"orders.placed"`.
        **options: `key`, `id`, `tenant`, `priority`, `version`, `upcast`, `sensitive`, `codec` and `local`.
            See `MessageOptions`.

    Returns:
        A decorator for a dataclass, `msgspec.Struct` or Pydantic model, which returns the class unchanged.

    Raises:
        DeclarationError: The name, the class or an option is invalid.
    """
    return _declarer("event", name, options)


def document(name: str, **options: Unpack[MessageOptions]) -> Callable[[Class], Class]:
    """Declare a document: a message that passes data, such as a reply, to one handler.

    A document stays queued until its channel has a handler.

    Args:
        name: The name of the message type, and its default channel, such as `"quotes.given"`.
        **options: `key`, `id`, `tenant`, `priority`, `version`, `upcast`, `sensitive`, `codec` and `local`.
            See `MessageOptions`.

    Returns:
        A decorator for a dataclass, `msgspec.Struct` or Pydantic model, which returns the class unchanged.

    Raises:
        DeclarationError: The name, the class or an option is invalid.
    """
    return _declarer("document", name, options)


def _declarer(kind: Kind, name: str, options: MessageOptions) -> Callable[[Class], Class]:
    if not isinstance(name, str):
        raise DeclarationError(f'@{kind} needs a name, as in @{kind}("orders.place")')
    if unknown := options.keys() - MessageOptions.__optional_keys__:
        raise TypeError(
            f"@{kind} has no option {min(unknown)!r}: choose from {', '.join(MessageOptions.__annotations__)}"
        )
    try:
        check_channel(name)
    except InvalidMessage as error:
        raise DeclarationError(str(error)) from None

    def declare(cls: Class) -> Class:
        _by_class[cls] = _by_name[name] = MessageType(cls, kind, name, **options)
        _final_sensitive_names.cache_clear()
        forget_sensitive_names()
        return cls

    return declare
