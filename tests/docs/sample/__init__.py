"""A package for the tests of the API reference. Its gaps in documentation are deliberate."""

from dataclasses import dataclass

__all__ = ["Shop", "undocumented"]


@dataclass
class Receipt:
    """Proof of a sale.

    Attributes:
        cents: The price.
    """

    cents: int
    till: int = 1


class _Counter:
    async def sell(self, item: str, /, *, count: int = 1) -> Receipt:
        """Sell an item.

        Args:
            item: What to sell.
            discount: A parameter that has been removed.

        Returns:
            The receipt: keep it.

        Raises:
            KeyError: If the item is unknown.
        """


class Shop(_Counter):
    """A shop.

    Args:
        name: The name above the door.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def _restock(self) -> None: ...


def undocumented() -> None: ...


def not_exported() -> None: ...
