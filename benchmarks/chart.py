"""Draws the README's chart from the page of results, so that a figure stands once."""

import re
from html import escape

from benchmarks.report import PAGE

ROW, LEFT, BAR, WIDTH = 46, 320, 340, 800
# Each pair's title, its job, and the labels of Postroad's measurement and the peer's.
PAIRS = [
    ("PostgreSQL: update, emit an event (default)", "update", "Postroad, asyncpg", "PgQueuer"),
    ("The same with batch=1000", "update", "Postroad, asyncpg, batch=1000", "PgQueuer"),
    ("The same as a list handler", "update", "Postroad, list handler", "PgQueuer"),
    ("Update and emit, 1 ms away (default)", "network", "Postroad", "PgQueuer"),
    ("The same with batch=1000", "network", "Postroad, batch=1000", "PgQueuer"),
    ("PostgreSQL: empty handler", "empty-postgres", "Postroad", "PgQueuer"),
    ("SQLite: empty handler", "empty-sqlite", "Postroad", "Huey"),
    ("RabbitMQ in, update, event out (default)", "rabbitmq", "Postroad", "FastStream"),
    ("The same with batch=1000", "rabbitmq", "Postroad, batch=1000", "FastStream"),
    ("Kafka in, update, event out (default)", "kafka", "Postroad", "FastStream"),
    ("The same with batch=1000", "kafka", "Postroad, batch=1000", "FastStream"),
    ("Split, handle and aggregate", "aggregate", "postgres, all three", "Camel"),
    ("Workflows of three requests", "workflow", "Postroad", "DBOS"),
]


def rate(page: str, job: str, label: str) -> int:
    section = page.partition(f"## {job}\n")[2]
    return int(re.search(rf"^\| {re.escape(label)} \| ([\d,]+)", section, re.MULTILINE)[1].replace(",", ""))


def bar(y: int, rate: int, longest: int, name: str, colour: str) -> str:
    length = BAR * rate / longest
    return (
        f'<rect x="{LEFT}" y="{y}" width="{length:.0f}" height="15" rx="2" fill="{colour}"/>'
        f'<text x="{LEFT + length + 6:.0f}" y="{y + 12}">{escape(name)} {rate:,}</text>'
    )


def draw() -> None:
    page, shapes = PAGE.read_text(), []
    for number, (title, job, ours, peer) in enumerate(PAIRS):
        rates = [rate(page, job, label) for label in (ours, peer)]
        y = 40 + number * ROW
        shapes += [
            f'<text x="{LEFT - 12}" y="{y + 20}" text-anchor="end">{title}</text>',
            bar(y, rates[0], max(rates), "Postroad", "#2563eb"),
            bar(y + 17, rates[1], max(rates), peer, "#9ca3af"),
        ]
    height = 44 + len(PAIRS) * ROW
    PAGE.with_name("benchmarks.svg").write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#1f2937">\n'
        f'<rect width="{WIDTH}" height="{height}" rx="6" fill="#fff"/>\n'
        f'<text x="{LEFT}" y="24" font-weight="bold">Rate a second; each pair has its own scale</text>\n'
        + "\n".join(shapes)
        + "\n</svg>\n"
    )
