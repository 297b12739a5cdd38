"""The incoming payments, catalogue and shortages. Some messages are duplicated or out of order."""

from collections import Counter, deque
from datetime import UTC, datetime, timedelta
from random import Random

from postroad.demo.retail.payments import BookPayment
from postroad.demo.retail.replenishment import Shortage
from postroad.demo.simulation import scenario

_ACCOUNTS = 50
_PAYMENTS_A_SECOND, _DUPLICATE_RATE = 100, 0.1
_FIRST_SHORTAGE, _BETWEEN_SHORTAGES = 3.0, 0.5
# Products come first and what they refer to after them, children before their parents.
_CATALOGUE: list[tuple[float, object]] = [
    *((0.0, each) for each in [*scenario.CENTRES, *scenario.PRODUCTS]),
    *((1.0 + 0.15 * at, category) for at, category in enumerate(scenario.CATEGORIES)),
    *((2.0 + 0.2 * at, supplier) for at, supplier in enumerate(scenario.SUPPLIERS)),
]


class Traffic:
    """Keeps its own totals, independently of the bus, for the audit."""

    def __init__(self) -> None:
        self.payments: Counter[str] = Counter()  # by account
        self.cents: Counter[str] = Counter()
        self.duplicates = 0
        self.requisitions: list[str] = []
        self._catalogue = deque(_CATALOGUE)
        self._recent: deque[BookPayment] = deque(maxlen=500)
        self._random = Random(1)

    def due(self, seconds: float) -> list[object]:
        """The messages that are due `seconds` into the run and have not been returned yet."""
        messages: list[object] = []
        while self._catalogue and self._catalogue[0][0] <= seconds:
            messages.append(self._catalogue.popleft()[1])
        for _ in range(int(seconds * _PAYMENTS_A_SECOND) - self.payments.total()):
            messages.append(self._payment())
            if self._random.random() < _DUPLICATE_RATE:
                self.duplicates += 1
                messages.append(self._random.choice(self._recent))
        while _FIRST_SHORTAGE + len(self.requisitions) * _BETWEEN_SHORTAGES <= seconds:
            messages.append(self._shortage())
        return messages

    def rest_of_catalogue(self) -> list[object]:
        return [self._catalogue.popleft()[1] for _ in range(len(self._catalogue))]

    def _payment(self) -> BookPayment:
        account, cents = f"account-{self._random.randrange(_ACCOUNTS):02}", self._random.randint(100, 20_000)
        self.payments[account] += 1
        self.cents[account] += cents
        self._recent.append(BookPayment(account, self.payments[account], cents))
        return self._recent[-1]

    def _shortage(self) -> Shortage:
        number = scenario.FIRST_REQUISITION + len(self.requisitions)
        self.requisitions.append(requisition := str(number))
        hours = -1 if scenario.case_of(requisition) is scenario.Case.PAST_CUT_OFF else 1
        cut_off = datetime.now(UTC) + timedelta(hours=hours)
        return Shortage(requisition, scenario.CENTRES[number % 2].id, scenario.needs(requisition), cut_off)
