"""Converts text to the type of a field. Ambiguous text is rejected instead of guessed at."""

import enum
import math
import re
import typing
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import msgspec

from postroad.core import limits
from postroad.formats.amounts import Amount, parse_amount
from postroad.formats.fields import fold, is_model
from postroad.formats.records import Settings

Converter: TypeAlias = Callable[[str], Any]

SAMPLE_ROWS = 1000  # The number and date formats are inferred from this many rows.
NUMBER_TYPES = (int, float, Decimal)
DATE_TYPES = (date, datetime)

_EXPONENT = r"(?:[eE][+-]?\d{1,3})?"
_GAP = "[ \u00a0\u202f\u2009'\u2019]"
_NUMBERS = {
    mark: re.compile(
        rf"([+\-\u2212]?)(\d*|[1-9]\d{{0,2}}(?:(?:{_GAP}\d{{3}})+|(?:[{other}]\d{{3}})+){lakhs})"
        rf"(?:[{mark}](\d+))?(?<=\d)({_EXPONENT})"
    ).fullmatch
    for mark, other, lakhs in ((".", ",", r"|[1-9]\d?(?:,\d\d)+,\d{3}"), (",", ".", ""))
}
_SIMPLE_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,30})(?:([.,])[0-9]{1,60})?").fullmatch
_SCHEMA_NUMBER = re.compile(rf"[+-]?[0-9]*\.?[0-9]+{_EXPONENT}").fullmatch
_MAX_DIGITS = 100

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_DATE = re.compile(
    r"(\d{1,4}|[a-z]{3,9})[-./ ]+(\d{1,2}|[a-z]{3,9})[-./, ]+(\d{1,4})(?:,?[t ]+(.+))?"
).fullmatch
_TIME = re.compile(r"(\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?) ?([ap]m)? ?(z|utc|[+-]\d\d(?::?\d\d)?)?").fullmatch
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "1"), True) | dict.fromkeys(("false", "no", "n", "0"), False)


class BadValue(ValueError):
    """A text cannot be converted. The message continues a sentence that starts with the text."""


class WithCurrency(str):
    """A text whose currency stands beside it, in a cell's number format or an XML attribute."""

    currency: str | None = None


class StoredNumber(WithCurrency):
    """The text of a numeric cell in a workbook. Its point is always a decimal point."""

    def strip(self, chars: str | None = None, /) -> str:
        return self


@dataclass(frozen=True)
class ValueFormat:
    """How a column writes numbers and dates."""

    decimal: str | None = None  # From the settings. A text that contradicts a setting is rejected.
    date_order: str | None = None
    inferred_decimal: str | None = None  # From the file's other values. Used only for an ambiguous text.
    inferred_date_order: str | None = None
    xml: bool = False  # XML Schema's numbers have a decimal point and no thousands separator.
    currencies: list[str] = field(default_factory=list)  # Those of the sample, or else the first one read.

    def converter(self, annotation: Any) -> Converter | None:
        """The function from stripped, non-empty text to this type's JSON value, or None if it stays text."""
        origin = typing.get_origin(annotation) or annotation
        if origin is Literal:
            return _choice({str(each): each for each in typing.get_args(annotation)})
        if not isinstance(origin, type):
            return None
        if issubclass(origin, enum.Enum):
            names = {each.name: each.value for each in origin}
            return _choice({str(each.value): each.value for each in origin}, names)
        if is_model(origin) or (
            issubclass(origin, Iterable) and not issubclass(origin, str | bytes | bytearray)
        ):
            return _json
        if origin in NUMBER_TYPES and len(self.currencies) > 1:
            return self._refuse_amount
        converters: dict[type, Converter] = {
            bool: _boolean,
            int: self._integer,
            float: self._float,
            Decimal: self._number,
            date: lru_cache(maxsize=4096)(self._date),
            datetime: self._moment,
            time: _time,
        }
        return converters.get(origin)

    def _number(self, text: str) -> str:
        """The number as JSON would write it."""
        if isinstance(text, WithCurrency):
            self._check_currency(text.currency)
            if type(text) is StoredNumber:
                return str(text)
            text = str(text)
        if simple := _SIMPLE_NUMBER(text):
            mark, ambiguous = simple[1], text[-4:-3] == simple[1]
            if not mark or mark == self.decimal or not (self.decimal or ambiguous):
                return text.replace(",", ".")
        amount = _amount(text)
        readings = _number_readings(amount.number)
        if not readings:
            raise BadValue("is not a number: write only the number, without a unit or remark")
        self._check_currency(amount.currency)
        if self.decimal:
            if self.decimal not in readings:
                raise BadValue(
                    f"is not a number with the `decimal` setting {self.decimal!r}: fix one of them"
                )
            return readings[self.decimal]
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if mark := "." if self.xml and _SCHEMA_NUMBER(text) else self.inferred_decimal:
            return readings[mark]
        raise BadValue(
            f"could be {' or '.join(readings.values())}: "
            'give the file\'s decimal mark, "." or ",", in the `decimal` setting'
        )

    def _check_currency(self, currency: str | None) -> None:
        if currency and currency not in self.currencies:
            if self.currencies:
                raise _mixed(self.currencies[0], currency)
            self.currencies.append(currency)

    def _refuse_amount(self, text: str) -> None:
        """Nothing tells which of the currencies is expected, or which one a bare number is in."""
        raise _mixed(*self.currencies[:2])

    def _integer(self, text: str) -> int:
        if type(text) is str and text.isdecimal() and len(text) < _MAX_DIGITS:
            return int(text)
        number = Decimal(self._number(text))
        if number != number.to_integral_value():
            raise BadValue("is not a whole number: round it, or check the `decimal` setting")
        return int(number)

    def _float(self, text: str) -> float:
        number = float(self._number(text))
        if math.isinf(number):
            raise BadValue("is too large for a float: use a smaller number")
        return number

    def _date(self, text: str) -> date:
        moment = self._moment(text)
        if moment.time() != time():
            raise BadValue("has a time of day: write only the date")
        return moment.date()

    def _moment(self, text: str) -> datetime:
        with suppress(ValueError):
            if text[4:5] == "-" or text[8:9] in ("", "T"):
                return datetime.fromisoformat(text)
        readings = _date_readings(text, self.date_order)
        if not readings and re.fullmatch(r"\d{5}(?:[.,]\d+)?", text):
            raise BadValue(
                "is not a date, but may be a spreadsheet's serial number: format the column as dates"
            )
        if not readings:
            order = f" in the `date_order` {self.date_order}" if self.date_order else ""
            raise BadValue(f"is not a date{order}: write it as 2030-01-31")
        if len(set(readings.values())) == 1:
            return next(iter(readings.values()))
        if self.inferred_date_order in readings:
            return readings[self.inferred_date_order]
        choices = " or ".join(f"{moment.date()} ({order})" for order, moment in readings.items())
        raise BadValue(f"could be {choices}: say which in the `date_order` setting")


def infer_formats(
    columns: Sequence[tuple[Any, Sequence[str]]], settings: Settings, *, xml: bool = False
) -> list[ValueFormat]:
    """The format of each column, given its type and a sample of its texts. Only the currencies differ."""
    numbers: set[str] = set()
    dates: set[str] = set()
    currencies: list[list[str]] = []
    for annotation, texts in columns:
        found = {}
        for text in texts if annotation in NUMBER_TYPES else ():
            number, currency = _amount(text)
            if currency:
                found[currency] = True
            # A workbook's or XML Schema's own numbers say nothing about those that a person typed.
            if not (type(text) is StoredNumber or (xml and _SCHEMA_NUMBER(text))):
                numbers.add(number)
        currencies.append([*found])
        dates.update(texts if annotation in DATE_TYPES else ())
    inferred = _sole_reading(map(_number_readings, numbers)), _infer_date_order(dates)
    return [ValueFormat(settings.decimal, settings.date_order, *inferred, xml, each) for each in currencies]


def _amount(text: str) -> Amount:
    if type(text) is StoredNumber:
        return Amount(text, text.currency)
    amount = (None if _SIMPLE_NUMBER(text) else parse_amount(text)) or Amount(text, None)
    return amount._replace(currency=text.currency) if isinstance(text, WithCurrency) else amount


def _mixed(one: str, other: str) -> BadValue:
    return BadValue(
        f"is among amounts in two currencies, {one} and {other}: "
        "use one currency, or move the currency out of the amounts into a `currency` field"
    )


def _infer_date_order(texts: Iterable[str]) -> str | None:
    numeric = (
        text
        for text in texts
        if re.match(r"\d\d?\D+\d\d?\D+\d", text) and not re.search("[a-z]{3}", text.lower())
    )
    return _sole_reading(_date_readings(text, None) for text in numeric)


def _sole_reading(readings: Iterable[dict[str, Any]]) -> str | None:
    """The only format that is valid for all the texts, or None."""
    candidates = [set(each) for each in readings if each]
    common = set.intersection(*candidates) if candidates else set()
    return common.pop() if len(common) == 1 else None


def _number_readings(text: str) -> dict[str, str]:
    """The text's value under each decimal mark for which it is a valid number."""
    readings = {}
    for mark, parse in _NUMBERS.items():
        if len(text) < _MAX_DIGITS and (parts := parse(text)):
            sign, whole, fraction, exponent = parts.groups()
            if exponent and whole and not whole.isdecimal():
                continue  # Scientific notation has no thousands separator.
            digits = "".join(filter(str.isdecimal, whole))
            minus = "" if sign in ("", "+") else "-"
            readings[mark] = format(Decimal(f"{minus}{digits or 0}.{fraction or ''}{exponent}"), "f")
    return readings


def _date_readings(text: str, order: str | None) -> dict[str, datetime]:
    """The text's value under each order of day, month and year for which it is a valid date."""
    parts = len(text) < _MAX_DIGITS and _DATE(text.lower())
    if not parts:
        return {}
    first, second, third, clock = parts.groups()
    if first.isdecimal() and len(first) == 4:
        orders = ["ymd"]
    elif order and (first + second).isdecimal():
        orders = [order]
    else:
        orders = ["dmy", "mdy", "ymd"]
    readings = {}
    for each in orders:
        named = dict(zip(each, (first, second, third), strict=True))
        with suppress(ValueError):
            if len(named["d"]) <= 2:
                day = date(_year(named["y"]), _month(named["m"]), int(named["d"]))
                readings[each] = datetime.combine(day, _time(clock) if clock else time())
    return {order: readings[order]} if order in readings else readings


def _year(text: str) -> int:
    return datetime.strptime(text, "%y").year if len(text) != 4 else int(text)


def _month(text: str) -> int:
    named = (number for number, name in enumerate(_MONTHS, 1) if name.startswith(text))
    return next(named, 0) or int(text)


def _time(text: str) -> time:
    if parts := _TIME(text.lower()):
        hour, rest, half, zone = parts.groups()
        hours = int(hour) % 12 + 12 * (half == "pm") if half and int(hour) <= 12 else int(hour)
        with suppress(ValueError):
            return time.fromisoformat(f"{hours:02}{rest}{'Z' if zone in ('z', 'utc') else zone or ''}")
    raise BadValue("is not a time of day: write it as 09:30 or 09:30:00")


def _boolean(text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise BadValue("is neither true nor false: write true, false, yes, no, 1 or 0")
    return _BOOLEANS[text.lower()]


def _choice(values: dict[str, Any], names: dict[str, Any] | None = None) -> Converter:
    def loose(text: str) -> str:
        return fold(text) if text[:1].isalpha() and text[-1:].isalpha() else text

    spellings: dict[str, set[Any]] = {}
    for name, value in ((names or {}) | values).items():
        spellings.setdefault(loose(name), set()).add(value)

    def convert(text: str) -> Any:
        if text in values:
            return values[text]
        if len(meant := spellings.get(loose(text), ())) == 1:
            return next(iter(meant))
        raise BadValue(f"is not one of the choices: write {', '.join(values)}")

    return convert


def _json(text: str) -> Any:
    try:
        limits.check_nesting(text.encode())
        msgspec.json.decode(text)  # Unlike `Raw`, this refuses a number that is out of range.
        return msgspec.Raw(text)
    except msgspec.DecodeError:
        raise BadValue('is not JSON: write a list or nested value as JSON, such as ["a", "b"]') from None
