"""Splits an amount of money, such as -$5, (5.00) or 1.250,00 €, into its number and its currency."""

import re
from typing import NamedTuple

# ISO 4217, less KGS and CUP, which beside a number more often mean kilograms and cups.
_CODES = """
    AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP BYN BZD CAD
    CDF CHF CLP CNY COP CRC CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL GHS GIP GMD GNF GTQ GYD
    HKD HNL HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KHR KMF KPW KRW KWD KYD KZT LAK LBP LKR LRD LSL
    LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP
    PKR PLN PYG QAR RON RSD RUB RWF SAR SBD SCR SDG SEK SGD SHP SLE SOS SRD SSP STN SVC SYP SZL THB TJS TMT
    TND TOP TRY TTD TWD TZS UAH UGX USD UYU UZS VED VES VND VUV WST XAF XCD XCG XOF XPF YER ZAR ZMW ZWG
"""
_SIGNS = {
    "AUD": "A$ AU$",
    "BRL": "R$",
    "CAD": "CA$",
    "CHF": "Fr. SFr.",
    "CZK": "Kč",
    "EUR": "€ Euro",
    "GBP": "£",
    "HKD": "HK$",
    "ILS": "₪",
    "INR": "₹",
    "JPY": "円",
    "KRW": "₩",
    "KZT": "₸",
    "MXN": "MX$",
    "NGN": "₦",
    "NZD": "NZ$",
    "PHP": "₱",
    "PLN": "zł",
    "RON": "lei",
    "RUB": "₽ руб руб.",  # noqa: RUF001
    "SGD": "S$",
    "THB": "฿",
    "TRY": "₺",
    "TWD": "NT$",
    "UAH": "₴ грн грн.",
    "USD": "US$",
    "VND": "₫",
    # Several currencies share each of these signs, so none is taken to be the same as any code.
    "$": "$",
    "C$": "C$",
    "¥": "¥ ￥",
    "元": "元",
    "kr": "kr kr. Kr Kr.",
    "Rs": "Rs Rs.",
}
_CURRENCIES = {code: code for code in _CODES.split()} | {
    sign: currency for currency, signs in _SIGNS.items() for sign in signs.split()
}
_DOLLARS = {currency for currency, signs in _SIGNS.items() if "$" in signs}

_DASHES = "-\u2212\u2013\u2014"
_DASH = re.escape(_DASHES)
# The point is part of the currency in Fr.5, and part of the number in $.50.
_CURRENCY = rf"[^\d\s()+.,{_DASH}]++(?:(?<=[^\W\dA-Z])\.)?"
_OPENING, _CLOSING = rf"\s*+([(+{_DASH}]?)\s*+", rf"\s*+([){_DASH}]?)\s*+"
_AMOUNT = re.compile(
    rf"{_OPENING}({_CURRENCY})?{_OPENING}"
    rf"([.,]?\d(?:[\d.,\s'\u2019]*\d)?)([.,][{_DASH}]{{1,2}})?"
    rf"{_CLOSING}({_CURRENCY})?{_CLOSING}"
).fullmatch
_ZERO = re.compile(rf"({_CURRENCY})\s*[{_DASH}]|[{_DASH}]\s*({_CURRENCY})").fullmatch
_MAX_LENGTH = 100
# Japanese and Chinese keyboards type digits and punctuation in their full-width forms.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}


class Amount(NamedTuple):
    number: str  # With its separators, because a currency does not tell which is the decimal mark.
    currency: str | None


def parse_amount(text: str) -> Amount | None:
    """Return None unless the text is a number with at most one currency and one sign."""
    if len(text) >= _MAX_LENGTH:
        return None
    text = text if text.isascii() else text.translate(_FULL_WIDTH)
    if zero := _ZERO(text):  # A spreadsheet's accounting format shows zero as a dash.
        currency = currency_of(zero[1] or zero[2])
        return Amount("0", currency) if currency else None
    if not (parts := _AMOUNT(text)):
        return None
    first, before, second, number, no_cents, third, after, fourth = parts.groups()
    sign = first + second + third + fourth
    currencies = {currency_of(each) for each in (before, after) if each}
    if len(currencies) == 2 and currencies <= _DOLLARS:  # As in $5 USD.
        currencies.discard("$")
    if None in currencies or len(currencies) > 1 or sign not in ("", "+", "()", *_DASHES):
        return None
    minus = "" if sign in ("", "+") else "-"
    return Amount(f"{minus}{number}{no_cents[0] + '00' if no_cents else ''}", next(iter(currencies), None))


def currency_of(sign: str) -> str | None:
    """The ISO code for a sign or code, the sign itself if currencies share it, or None if it is neither."""
    return _CURRENCIES.get(sign)
