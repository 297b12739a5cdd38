from django.db import connection, transaction
from django.test import TransactionTestCase

from postroad.testing import Harness
from shop.bus import PurchaseMade, bus


class LoyaltyTest(TransactionTestCase):  # a TestCase never commits, so no handler would see its sends
    def setUp(self):
        # Django empties only its own tables between tests, and its ids may start again.
        self.harness = self.enterContext(Harness(bus, store=connection, empty=True))

    def test_purchases_earn_points(self):
        self.client.post("/purchases", {"customer": "c1", "cents": 1250})
        self.client.post("/purchases", {"customer": "c1", "cents": 300})
        self.harness.drain()
        self.assertEqual(self.client.get("/cards/c1").json(), {"points": 15})

    def test_what_is_rolled_back_is_not_sent(self):
        with transaction.atomic():
            bus.send(PurchaseMade(1, "c1", 10_000), tx=connection)
            transaction.set_rollback(True)
        self.assertEqual(self.harness.sent(PurchaseMade), [])
