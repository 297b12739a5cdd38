from django.test import SimpleTestCase

from library.handlers import Write
from postroad.django import bus


class WithoutDatabase(SimpleTestCase):
    def test_a_send_is_refused_like_a_query(self):
        with self.assertRaisesRegex(AssertionError, "not allowed in SimpleTestCase"):
            bus.send(Write("leaked"))
