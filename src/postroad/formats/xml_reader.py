"""Reads XML as records of a message class, matched by local names, or as a whole tree."""

import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import IO, Any, TypeAlias
from xml.etree.ElementTree import Element, TreeBuilder, tostring

import msgspec

from postroad.core import limits
from postroad.core.errors import InvalidMessage
from postroad.formats.amounts import currency_of
from postroad.formats.fields import (
    Field,
    check_columns,
    fields_of,
    fold,
    is_model,
    item_type,
    names_currency,
    type_of,
)
from postroad.formats.records import Record, Settings, UnreadableFile
from postroad.formats.values import (
    DATE_TYPES,
    NUMBER_TYPES,
    SAMPLE_ROWS,
    BadValue,
    Converter,
    ValueFormat,
    WithCurrency,
    infer_formats,
)
from postroad.formats.xml_parser import Attributes, Handler, parse

_Convert: TypeAlias = Callable[[str, Any, str], Any]  # Takes a column, its type and a text.


def read_tree(stream: IO[bytes], settings: Settings) -> Element:
    trees = _Trees(None)
    for _ in parse(stream, trees, settings):
        pass
    return trees.done[0][1]


def read(stream: IO[bytes], message: type | None, settings: Settings) -> Iterator[Record]:
    if message is None:
        raise UnreadableFile("XML is read into the fields of a message class: declare one for this channel")
    check_columns(message, settings.columns)
    # The first pass finds the record element, and rejects a malformed document before any record is yielded.
    with tempfile.SpooledTemporaryFile(1 << 20) as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        finder = _RecordFinder(message, settings)
        for _ in parse(copy, finder, settings):
            pass
        name = finder.record_name()
        mapper = _Mapper(message, settings)
        mapper.infer(element for _, element in islice(_elements(copy, name, settings), SAMPLE_ROWS))
        yield from (mapper.record(line, element) for line, element in _elements(copy, name, settings))


def _elements(stream: IO[bytes], name: str, settings: Settings) -> Iterator[tuple[int, Element]]:
    """Each record's line and element, from the start of the stream."""
    stream.seek(0)
    trees = _Trees(name)
    for _ in parse(stream, trees, settings):
        yield from trees.done
        trees.done.clear()


class _Trees(Handler):
    """Builds a tree for each outermost element called `name`, or for the root if `name` is None."""

    def __init__(self, name: str | None) -> None:
        self.name = name
        self.done: list[tuple[int, Element]] = []
        self.depth = 0

    def start(self, name: str, attributes: Attributes, line: int) -> None:
        if not self.is_buffering and self.name in (None, fold(name)):
            self.is_buffering, self.builder, self.line = True, TreeBuilder(), line
        if self.is_buffering:
            self.depth += 1
            self.builder.start(name, attributes)

    def text(self, text: str) -> None:
        if self.is_buffering:
            self.builder.data(text)

    def end(self, name: str) -> None:
        if self.is_buffering:
            element = self.builder.end(name)
            self.depth -= 1
            if not self.depth:
                self.is_buffering = False
                self.done.append((self.line, element))


class _RecordFinder(Handler):
    """Finds the elements that have the class's required fields."""

    def __init__(self, message: type, settings: Settings) -> None:
        self.message, self.given = message, settings.element
        self.wanted = fold(settings.element or message.__name__)
        self.fields = {
            name: field
            for field in fields_of(message)
            for name in _steps(field, settings.columns.get(field.name))[0]
        }
        self.needed = {
            f.name for f in self.fields.values() if f.required and not f.nullable and not item_type(f.type)
        }
        self.open: list[set[str]] = [set()]
        self.candidates: dict[str, str] = {}
        self.wanted_seen = False
        self.elements = 0

    def start(self, name: str, attributes: Attributes, line: int) -> None:
        self.elements += 1
        if field := self.fields.get(fold(name)):
            self.open[-1].add(field.name)
        self.open.append({self.fields[key].name for key in map(fold, attributes) if key in self.fields})

    def end(self, name: str) -> None:
        matched = self.open.pop()
        self.wanted_seen |= fold(name) == self.wanted
        if matched and matched >= self.needed and len(self.candidates) < 10:
            self.candidates[fold(name)] = name

    def record_name(self) -> str:
        if self.wanted in self.candidates or (self.wanted_seen and (self.given or not self.candidates)):
            return self.wanted
        if len(self.candidates) == 1 and not self.given:
            return next(iter(self.candidates))
        if self.elements == 1 and not self.candidates:
            return ""  # The document is an empty list of records.
        if self.given:
            raise UnreadableFile(f"there is no element <{self.given}>: check the `element` setting")
        if self.candidates:
            names = " and ".join(f"<{name}>" for name in self.candidates.values())
            raise UnreadableFile(f"{names} could each be the record: name one in the `element` setting")
        raise UnreadableFile(
            f"no element has the fields of {self.message.__name__} ({', '.join(sorted(self.needed))}): "
            "name the record in the `element` setting, and its values in the `columns` setting"
        )


class _Mapper:
    """Turns elements into records. A column is a path of field names, such as `.lines.price`."""

    def __init__(self, message: type, settings: Settings) -> None:
        self.message, self.settings = message, settings
        self.decode = type_of(message).decode
        self.converters: dict[str, Converter | None] = {}
        # A column that the sample lacks has the file's format, and a currency of its own.
        self.format = ValueFormat()
        self.with_currency: list[str] = []  # The columns of the classes that have a field for the currency.

    def infer(self, sample: Iterable[Element]) -> None:
        columns: dict[str, tuple[Any, list[str]]] = {}

        def collect(column: str, annotation: Any, text: str) -> str:
            texts = columns.setdefault(column, (annotation, []))[1]
            if annotation in (*NUMBER_TYPES, *DATE_TYPES) and len(texts) < SAMPLE_ROWS:
                texts.append(text if len(text) < 200 else text[:200])
            return text

        for element in sample:
            with suppress(InvalidMessage):  # The record is refused when its turn comes.
                self._object(element, self.message, "", collect)
        self.format, *formats = infer_formats([(str, []), *columns.values()], self.settings, xml=True)
        for (column, (annotation, _)), value_format in zip(columns.items(), formats, strict=True):
            self.converters[column] = value_format.converter(annotation)

    def record(self, line: int, element: Element) -> Record:
        try:
            body = msgspec.json.encode(self._object(element, self.message, "", self._convert))
            limits.check_size(body)
            limits.check_nesting(body)
            return Record(line, "line", body, self.decode(body))
        except InvalidMessage as error:
            return Record(line, "line", problem=str(error), raw=tostring(element, "utf-8"))

    def _convert(self, column: str, annotation: Any, text: str) -> Any:
        if column not in self.converters:
            self.converters[column] = replace(self.format, currencies=[]).converter(annotation)
        convert = self.converters[column]
        return text if convert is None else convert(text) if text else None

    def _object(self, element: Element, model: type, prefix: str, convert: _Convert) -> dict[str, Any]:
        paths = {} if prefix else self.settings.columns
        values: dict[str, Any] = {}
        if names_currency(model) and f"{prefix}." not in self.with_currency:
            self.with_currency.append(f"{prefix}.")
        for field in fields_of(model):
            found, column = [element], f"{prefix}.{field.name}"
            for names in _steps(field, paths.get(field.name)):
                found = [child for parent in found for child in _named(parent, names)]
            if not found and field.name == "value" and not len(element):
                found = [element]  # As in <Quantity unitCode="KGM">5</Quantity>.
            if item := item_type(field.type):
                if found or field.required:
                    items = [self._value(each, item, column, convert) for each in _unwrapped(found, item)]
                    values[field.key] = None if field.nullable and not found else items
                continue
            if len(found) > 1:
                raise InvalidMessage(f"<{element.tag}> has <{found[0].tag}> {len(found)} times: keep one")
            value = self._value(found[0], field.type, column, convert) if found else None
            if value is not None:
                values[field.key] = value
            elif field.required:
                if not field.nullable:
                    wanted = paths.get(field.name, field.name)
                    raise InvalidMessage(f"<{element.tag}> has no value for <{wanted}>: add it")
                values[field.key] = None
        return values

    def _value(self, element: Element, annotation: Any, column: str, convert: _Convert) -> Any:
        if element.get("nil") in ("true", "1"):
            return None
        if is_model(annotation):
            return self._object(element, annotation, column, convert)
        if len(element):
            raise InvalidMessage(
                f"<{element.tag}> holds elements, not a value: give a path such as "
                f"{element.tag}/{element[0].tag} in the `columns` setting"
            )
        text = (element.text or "").strip()
        if element.attrib and annotation in NUMBER_TYPES and not column.startswith(tuple(self.with_currency)):
            text = _with_currency(text, element)
        try:
            return convert(column, annotation, text)
        except BadValue as error:
            raise InvalidMessage(f"<{element.tag}> {text[:60]!r} {error}") from None


def _with_currency(text: str, element: Element) -> str:
    """As in UBL's <PriceAmount currencyID="EUR">, or ISO 20022's <Amt Ccy="EUR">."""
    for name, value in element.items():
        if fold(name) in ("currency", "currencyid", "currencycode", "ccy") and (
            code := value.strip().upper()
        ):
            amount = WithCurrency(text)
            amount.currency = currency_of(code) or code[:10]
            return amount
    return text


@cache
def _steps(field: Field, path: str | None) -> list[set[str]]:
    """For each level of the path to a field's element, the names that are accepted there."""
    if path:
        return [{fold(step.rpartition(":")[2])} for step in path.split("/")]
    names = set(map(fold, field.aliases))
    return [names | {name.removesuffix("s") for name in names} if item_type(field.type) else names]


def _named(parent: Element, names: set[str]) -> Iterator[Element]:
    """The children that have one of these names or, if there are none, matching attributes as elements."""
    children = [child for child in parent if fold(child.tag) in names]
    yield from children
    for name, value in () if children else parent.items():
        if fold(name) in names:
            attribute = Element(name)
            attribute.text = value
            yield attribute


def _unwrapped(found: list[Element], item: Any) -> list[Element]:
    """The items of a list, whether they are repeated elements or inside a wrapper such as <lines>."""
    if len(found) != 1:
        return found
    children = list(found[0])
    if not children:
        return found if (is_model(item) and found[0].attrib) or (found[0].text or "").strip() else []
    if not is_model(item):
        return children
    nested = {fold(f.name) for f in fields_of(item) if is_model(f.type) or item_type(f.type)}
    names = {fold(child.tag) for child in children}
    wraps = len(names) == 1 and not names & nested and all(len(child) or child.attrib for child in children)
    return children if wraps else found
