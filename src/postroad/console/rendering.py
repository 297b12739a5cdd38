"""The Jinja environment and its filters. Templates escape everything that they print."""

import base64
import hashlib
import re
from datetime import UTC, datetime
from importlib.resources import files

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from postroad.operations.wording import counted, duration

MAX_TEXT_LENGTH = 200_000

# Control characters and bidirectional overrides.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object, max_length: int = MAX_TEXT_LENGTH) -> str:
    whole = str(text)
    shown = _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", whole[:max_length])
    return f"{shown}…" if len(whole) > max_length else shown


def relative_time(when: datetime | str) -> Markup:
    at = datetime.fromisoformat(when) if isinstance(when, str) else when
    seconds = round((datetime.now(UTC) - at).total_seconds())
    words = f"{duration(seconds)} ago" if seconds > 0 else f"in {duration(-seconds)}" if seconds else "now"
    exact = f"{at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    return Markup('<time datetime="{}" title="{}">{}</time>').format(at.isoformat(), exact, words)


def format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 or value == int(value) else f"{value:.{1 if value >= 0.1 else 2}f}"


def user_channels(channels: list[str]) -> list[str]:
    """Leave out the internal channels that patterns use, unless there are no others."""
    return [name for name in channels if not name.startswith("postroad.")] or channels


def truncate_start(text: str, max_length: int) -> str:
    """Shorten a channel name from the start, because names differ most at the end."""
    return printable(text if len(text) <= max_length else f"…{text[1 - max_length :]}")


def _json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


# Styles and script are inlined in each page, so that no route has to be served without a token.
_STYLE, _SCRIPT = _asset("console.css") + _asset("drawings.css"), _asset("console.js") + _asset("map.js")

CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src {_digest(_STYLE)}; script-src {_digest(_SCRIPT)}; img-src data:; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
)

TEMPLATES = Environment(
    loader=PackageLoader("postroad.console"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals.update(style=Markup(_STYLE), script=Markup(_SCRIPT))
for function in printable, duration, relative_time, format_number, counted, user_channels, truncate_start:
    TEMPLATES.filters[function.__name__] = function
TEMPLATES.filters["json"] = _json
TEMPLATES.filters["by_store"] = lambda rows: [(each.store, each) for each in rows]
