from django.db import transaction
from django.test import TestCase

from postroad.django import bus
from postroad.testing import Harness
from shop.handlers import PurchaseMade


class LoyaltyTest(TestCase):
    def setUp(self):
        self.harness = self.enterContext(Harness(bus))

    def test_purchases_earn_points(self):
        self.client.post("/purchases", {"customer": "c1", "cents": 1250})
        self.client.post("/purchases", {"customer": "c1", "cents": 300})
        self.harness.drain()
        self.assertEqual(self.client.get("/cards/c1").json(), {"points": 15})

    def test_what_is_rolled_back_is_not_sent(self):
        with transaction.atomic():
            bus.send(PurchaseMade(1, "c1", 10_000))
            transaction.set_rollback(True)
        self.assertEqual(self.harness.sent(PurchaseMade), [])
