from django.db import connection, transaction
from django.test import TransactionTestCase

from postroad.testing import Harness
from shop.bus import PurchaseMade, bus


class LoyaltyTest(TransactionTestCase):  # a TestCase never commits, so no handler would see its sends
    def test_only_committed_purchases_earn_points(self):
        with Harness(bus, store=f"sqlite:///{connection.settings_dict['NAME']}") as test:
            self.client.post("/purchases", {"customer": "c1", "cents": 1250})
            self.client.post("/purchases", {"customer": "c1", "cents": 300})
            with transaction.atomic():
                bus.send(PurchaseMade(99, "c1", 10_000), tx=connection)
                transaction.set_rollback(True)
            test.drain()
            self.assertEqual(self.client.get("/cards/c1").json(), {"points": 15})
