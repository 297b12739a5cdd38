"""Templates, and the ways in which they write values. All that they print is escaped."""

import base64
import hashlib
import re
from datetime import UTC, datetime
from importlib.resources import files

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from postroad.operations.wording import counted, duration

LONGEST_TEXT = 200_000

# Control characters, and those that turn the direction of the text around them.
_UNSEEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def visible(text: object, longest: int = LONGEST_TEXT) -> str:
    whole = str(text)
    shown = _UNSEEN.sub(lambda found: f"\\u{ord(found[0]):04x}", whole[:longest])
    return f"{shown}…" if len(whole) > longest else shown


def moment(when: datetime | str) -> Markup:
    at = datetime.fromisoformat(when) if isinstance(when, str) else when
    seconds = round((datetime.now(UTC) - at).total_seconds())
    words = f"{duration(seconds)} ago" if seconds > 0 else f"in {duration(-seconds)}" if seconds else "now"
    exact = f"{at:%Y-%m-%d %H:%M:%S} UTC"
    return Markup('<time datetime="{}" title="{}">{}</time>').format(at.isoformat(), exact, words)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 or value == int(value) else f"{value:.{1 if value >= 0.1 else 2}f}"


def public(channels: list[str]) -> list[str]:
    """Without Postroad's own, on which patterns talk among themselves."""
    return [name for name in channels if not name.startswith("postroad.")] or channels


def ending(text: str, longest: int) -> str:
    """Channels differ most at their ends."""
    return visible(text if len(text) <= longest else f"…{text[1 - longest :]}")


def _json(value: object) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode()


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"


# Both are part of each page, so that nothing at all is served without a token.
_STYLE, _SCRIPT = _asset("console.css") + _asset("drawings.css"), _asset("console.js")

POLICY = (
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
TEMPLATES.filters.update(
    {each.__name__: each for each in (visible, duration, moment, figure, counted, public, ending)}, json=_json
)
