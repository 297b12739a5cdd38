"""Draws the README's chart from the first table of docs/benchmarks.md, so that a figure stands once."""

import re
from html import escape

from benchmarks import CHECKOUT

PAGE = CHECKOUT / "docs" / "benchmarks.md"
ROW, LEFT, BAR, WIDTH = 46, 320, 340, 800
# A row's job, Postroad's rate, the peer and its rate. Postroad's commits stand between them.
RATES = re.compile(r"^\| ([^|]+) \| ([\d,]+) \|[^|]*\| ([^|]+) \| ([\d,]+) \|", re.MULTILINE)
TITLES = {
    "`update`: update a row": "PostgreSQL: update, emit an event (default)",
    "`update` with `batch=1000`": "The same with batch=1000",
    "list[T]": "The same as a list handler",
    "`network`:": "Update and emit, 1 ms away (default)",
    "`network` with `batch=1000`": "The same with batch=1000",
    "empty-postgres": "PostgreSQL: empty handler",
    "empty-sqlite": "SQLite: empty handler",
    "`rabbitmq`:": "RabbitMQ in, update, event out (default)",
    "`rabbitmq` with": "The same with batch=1000",
    "`kafka`:": "Kafka in, update, event out (default)",
    "`kafka` with": "The same with batch=1000",
    "400-line": "Split, handle and aggregate",
}


def bar(y: int, rate: int, longest: int, name: str, colour: str) -> str:
    length = BAR * rate / longest
    return (
        f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="15" rx="2" fill="{colour}"/>'
        f'<text x="{LEFT + length + 6:.0f}" y="{y + 12}">{escape(name)} {rate:,}</text>'
    )


def draw() -> None:
    """Each title shows the first row that has its words and two rates. Other rows are left out."""
    rows = RATES.findall(PAGE.read_text())
    found = [(title, next((row for row in rows if word in row[0]), None)) for word, title in TITLES.items()]
    pairs = [(title, row) for title, row in found if row]
    shapes = []
    for number, (title, (_, ours, peer, theirs)) in enumerate(pairs):
        rates = [int(text.replace(",", "")) for text in (ours, theirs)]
        y = 40 + number * ROW
        shapes += [
            f'<text x="{LEFT - 12}" y="{y + 20}" text-anchor="end">{title}</text>',
            bar(y, rates[0], max(rates), "Postroad", "#2563eb"),
            bar(y + 17, rates[1], max(rates), peer, "#9ca3af"),
        ]
    height = 44 + len(pairs) * ROW
    PAGE.with_suffix(".svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#1f2937">\n'
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>\n'
        f'<text x="{LEFT}" y="24" font-weight="bold">Messages a second; each pair has its own scale</text>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )
