"""Avro in Confluent's wire format."""

import json
from collections.abc import Mapping
from functools import cached_property
from io import BytesIO
from typing import TYPE_CHECKING, Any

from postroad.codecs.avro_schemas import avro_schema
from postroad.codecs.records import from_plain, to_plain
from postroad.codecs.registry import PREFIX_SIZE, Registry, registration_refusal
from postroad.core.errors import DeclarationError, InvalidMessage, MissingExtra, describe
from postroad.core.messages.raw import Raw
from postroad.core.serialization.codecs import Codec, json_names

if TYPE_CHECKING:
    from confluent_kafka.schema_registry import Schema


class Avro:
    """Avro in Confluent's wire format, for a dataclass, Struct or Pydantic model. Pass one as `codec=`.

    It needs the `avro` extra. One instance may serve several classes. It asks the registry once for each
    schema, when the first message needs it.

    Args:
        registry: The schema registry's URL, or the settings of confluent-kafka's `SchemaRegistryClient`.
        subject: The subject of the schema that is sent. The default is the record's full name.
        schema: The schema to write and to read with, as JSON text or a dict. By default it is derived from
            the class.
        record: The record's name, without its namespace. The default is the name in `schema=`, or else the
            class's. A record of another name is invalid.
        register: Whether to register the schema. If not, it must be under the subject already.

    Raises:
        DeclarationError: The registry's settings or the schema are invalid.
        MissingExtra: The `avro` extra is not installed.
    """

    def __init__(
        self,
        registry: str | Mapping[str, Any],
        *,
        subject: str | None = None,
        schema: str | Mapping[str, Any] | None = None,
        record: str | None = None,
        register: bool = True,
    ) -> None:
        try:
            import fastavro
        except ImportError:
            raise MissingExtra("Avro", "avro") from None
        self._schema: Any = None
        try:
            if schema is not None:
                self._schema = json.loads(schema) if isinstance(schema, str) else dict(schema)
                fastavro.parse_schema(self._schema)
        except Exception as error:
            raise DeclarationError(f"Avro's schema= is invalid: {describe(error)}") from None
        self._registry, self._subject, self._registers = Registry(registry, "avro"), subject, register
        self._record = record
        self._names: dict[bytes, str] = {}  # by prefix

    def __call__(self, cls: type) -> Codec[Any]:
        """Build the codec for one message class."""
        json_names(cls)  # It raises for any other kind of class.
        names = [self._record] if self._record else _names_of(self._schema) or [cls.__name__]
        return _AvroCodec(cls, self._registry, self._subject, self._schema, self._registers, names)

    def record_name(self, raw: Raw) -> str | None:
        """The name of a body's record, without its namespace. Pass this method to `Bus.bind` as `type=`.

        Args:
            raw: The message as the broker has it.

        Returns:
            None if there is no body.
        """
        if raw.body is None:
            return None
        if (prefix := raw.body[:PREFIX_SIZE]) not in self._names:
            schema = json.loads(self._registry.writers_schema(raw.body, "AVRO").schema_str or "")
            self._names[prefix] = next(iter(_names_of(schema)), "")
        return self._names[prefix]


def _names_of(schema: Any) -> list[str]:
    """A record's name and aliases. Avro matches them without their namespaces."""
    names = [schema.get("name"), *schema.get("aliases", ())] if isinstance(schema, dict) else []
    return [each.rpartition(".")[2] for each in names if each]


class _AvroCodec:
    content_type = "application/avro"

    def __init__(
        self,
        cls: type,
        registry: Registry,
        subject: str | None,
        schema: Any,
        registers: bool,
        names: list[str],
    ) -> None:
        import fastavro

        self._fastavro = fastavro
        self._cls, self._registry, self._subject, self._registers = cls, registry, subject, registers
        self._given, self._names = schema, names
        self._convert = from_plain(cls)
        self._readers: dict[bytes, tuple[Any, Any]] = {}  # the writer's and the reader's schema, by prefix

    @cached_property
    def _writer(self) -> tuple[bytes, Any]:
        """The prefix and the parsed schema. A class that is only read needs neither."""
        from confluent_kafka.schema_registry import Schema

        schema = self._given or avro_schema(self._cls, self._names[0])
        parsed: Any = self._fastavro.parse_schema(schema)
        subject, text = self._subject or parsed["name"], Schema(json.dumps(schema), "AVRO")
        with self._registry.request(registration_refusal(subject, self._registers)) as client:
            id: Any = (
                client.register_schema(subject, text)
                if self._registers
                else client.lookup_schema(subject, text).schema_id
            )
            prefix = id.to_bytes(PREFIX_SIZE)
        self._readers[prefix] = (parsed, None)
        return prefix, parsed

    def encode(self, message: object) -> bytes:
        prefix, schema = self._writer
        stream = BytesIO()
        self._fastavro.schemaless_writer(stream, schema, to_plain(message), disable_tuple_notation=True)
        return prefix + stream.getvalue()

    def decode(self, body: bytes) -> Any:
        writer, reader = self._readers.get(body[:PREFIX_SIZE]) or self._fetch_schemas(body)
        stream = BytesIO(body)
        stream.seek(PREFIX_SIZE)
        try:
            record = self._fastavro.schemaless_reader(stream, writer, reader)
        except (EOFError, IndexError):
            raise InvalidMessage("its bytes do not follow the schema that it names") from None
        if stream.tell() != len(body):
            raise InvalidMessage("it is longer than a record of the schema that it names")
        return self._convert(record)

    def _fetch_schemas(self, body: bytes) -> tuple[Any, Any]:
        """Without a `schema=`, converting to the class resolves the differences, and is much faster."""
        schema = self._registry.writers_schema(body, "AVRO")
        written = json.loads(schema.schema_str or "")
        if (names := _names_of(written)) and names[0] not in self._names:
            raise InvalidMessage(
                f"it is a {names[0]!r} record, and not a {self._names[0]!r}: give Avro record={names[0]!r} "
                "if they are the same thing, or else bind its topic with type=avro.record_name"
            )
        is_resolved = self._given and self._given != written
        reader = self._fastavro.parse_schema(self._given) if is_resolved else None
        schemas = self._readers[body[:PREFIX_SIZE]] = (self._parse(schema, {}), reader)
        return schemas

    def _parse(self, schema: "Schema", named: dict[str, Any]) -> Any:
        """`named` collects the types that the schema's references define."""
        for each in schema.references or ():
            if each.name not in named:
                with self._registry.request(f"its schema refers to {each.name}, which is unknown") as client:
                    referenced = client.get_version(str(each.subject), each.version or "latest").schema
                self._parse(referenced, named)
        return self._fastavro.parse_schema(json.loads(schema.schema_str or ""), named)
