"""What the bank, the catalogue's publisher and the distribution centres send, with their bad habits."""

from collections import Counter, deque
from datetime import UTC, datetime, timedelta
from random import Random

from postroad.demo.retail.payments import BookPayment
from postroad.demo.retail.replenishment import Shortage
from postroad.demo.simulation import script

_ACCOUNTS = 50
_PAYMENTS_A_SECOND, _REPEATED = 100, 0.1
_FIRST_SHORTAGE, _BETWEEN_SHORTAGES = 3.0, 0.5
# Products come first and what they refer to after them, children before their parents.
_CATALOGUE: list[tuple[float, object]] = [
    *((0.0, each) for each in [*script.CENTRES, *script.PRODUCTS]),
    *((1.0 + 0.15 * at, category) for at, category in enumerate(script.CATEGORIES)),
    *((2.0 + 0.2 * at, supplier) for at, supplier in enumerate(script.SUPPLIERS)),
]


class Traffic:
    """Keeps its own totals, which owe nothing to the bus."""

    def __init__(self) -> None:
        self.payments: Counter[str] = Counter()  # by account
        self.cents: Counter[str] = Counter()
        self.repeats = 0
        self.requisitions: list[str] = []
        self._catalogue = deque(_CATALOGUE)
        self._recent: deque[BookPayment] = deque(maxlen=500)
        self._random = Random(1)

    def due(self, seconds: float) -> list[object]:
        """All that has yet to be sent by so many seconds into the run."""
        messages: list[object] = []
        while self._catalogue and self._catalogue[0][0] <= seconds:
            messages.append(self._catalogue.popleft()[1])
        for _ in range(int(seconds * _PAYMENTS_A_SECOND) - self.payments.total()):
            messages.append(self._payment())
            if self._random.random() < _REPEATED:
                self.repeats += 1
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
        number = script.FIRST_REQUISITION + len(self.requisitions)
        self.requisitions.append(requisition := str(number))
        hours = -1 if script.story_of(requisition) is script.Story.PAST_CUT_OFF else 1
        cut_off = datetime.now(UTC) + timedelta(hours=hours)
        return Shortage(requisition, script.CENTRES[number % 2].id, script.needs(requisition), cut_off)
