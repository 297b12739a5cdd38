"""Tests that need a test database which other connections can reach."""

from django.db import connection
from django.test import TransactionTestCase

from library.bus_cases import WithHarness
from library.handlers import Write
from postroad.django import bus
from postroad.testing import Harness


class HandledInTheDatabase(WithHarness, TransactionTestCase):
    def setUp(self):
        self.harness = self.enterContext(Harness(bus, store=connection))


class Emptied(TransactionTestCase):
    def test_the_store_is_the_test_database_and_starts_empty(self):
        self.assertIn(str(connection.settings_dict["NAME"]), bus.store.address.url)
        self.assertEqual(bus.cancel(bus.send(Write("a"), id="same")), 1)

    test_and_again = test_the_store_is_the_test_database_and_starts_empty
