"""Tests the generator of docs/api.md. `make lint` checks that the page itself is up to date."""

from pathlib import Path

import pytest
from api_reference import Reference


@pytest.fixture(scope="module")
def reference():
    return Reference(Path(__file__).parent, ["sample"])


def test_the_page_has_signatures_inherited_methods_and_returned_types(reference):
    for text in [
        "class Shop:\n    def __init__(name: str)",
        "#### Shop.sell\n\n```python\nasync def sell(item: str, /, *, count: int = 1) -> Receipt\n```",
        "**Returns**\n\n- The receipt: keep it.",
        "**Raises**\n\n- `KeyError`: If the item is unknown.",
        "class Receipt:\n    cents: int\n    till: int = 1",
    ]:
        assert text in reference.text


def test_the_page_leaves_out_private_names(reference):
    assert [name for name in ["_Counter", "_restock", "not_exported"] if name in reference.text] == []


def test_gaps_in_the_docstrings_are_reported(reference):
    assert [problem.partition(": ")[2] for problem in reference.problems] == [
        "_Counter.sell does not document count",
        "_Counter.sell documents discount, which it does not take",
        "undocumented has no docstring",
        "Receipt does not document till",
    ]
