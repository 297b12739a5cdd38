"""A URLconf that mounts the console, and its tests."""

import re
import threading
from contextlib import aclosing
from urllib.parse import urlencode

from django.contrib.auth.models import User
from django.test import Client, TestCase
from django.urls import path

from library.handlers import Write
from postroad.console import Operator
from postroad.django import bus
from postroad.django.console import console_urls
from postroad.operations import Operations
from postroad.testing import Harness

urlpatterns = [
    path("ops/bus/", console_urls()),
    path("<company>/look/", console_urls(lambda request: Operator(request.user.username))),
]
TAP = "/ops/bus/tap/events?channel=library.write"


class Mounted(TestCase):
    def setUp(self):
        self.enterContext(Harness(bus))
        self.client = Client(enforce_csrf_checks=True)
        for client in (self.client, self.async_client):
            client.force_login(User.objects.get_or_create(username="root", is_superuser=True)[0])

    def pause(self, prefix, **changes):
        page = self.client.get("/ops/bus/subscription?name=write").content.decode()
        action, form = re.search(r'action="/ops/bus(/[^"]*pause[^"]*)"(.*?)</form>', page, re.DOTALL).groups()
        fields = dict(re.findall(r'name="([^"]+)" value="([^"]*)"', form)) | changes
        url, body = prefix + action.replace("&amp;", "&"), urlencode(fields)
        return self.client.post(url, body, "application/x-www-form-urlencoded").status_code

    def test_only_superusers_are_admitted(self):
        self.assertContains(self.client.get("/ops/bus/"), 'href="/ops/bus/dead"')
        self.assertEqual(self.client.get("/ops/bus/missing").status_code, 404)
        self.assertEqual(self.client.get("/ops/bus/", headers={"host": "other.example"}).status_code, 400)
        self.client.force_login(User.objects.create(username="staff", is_staff=True))
        self.assertEqual(self.client.get("/ops/bus/").status_code, 403)
        self.client.logout()
        self.assertEqual(self.client.get("/ops/bus/dead").url, "/accounts/login/?next=/ops/bus/dead")

    def test_an_action_needs_its_form_and_is_recorded_under_the_users_name(self):
        self.assertEqual([self.pause("/ops/bus", csrf_token="old"), self.pause("/ops/bus")], [403, 303])
        self.assertEqual([each.operator for each in Operations(bus.store).actions()], ["root"])

    def test_the_project_decides_who_may_only_look(self):
        self.assertContains(self.client.get("/acme/look/"), 'href="/acme/look/dead"')
        self.assertEqual(self.pause("/acme/look"), 403)

    def test_a_stream_ends_when_its_reader_leaves(self):
        response = self.client.get(TAP)
        id = bus.send(Write("a"))
        self.assertTrue(any(id.encode() in chunk for chunk in response))
        response._resource_closers[0]()  # All of `close()` would also close the test's connection.
        self.assertEqual([each for each in threading.enumerate() if "portal" in each.name], [])

    async def test_a_page_under_asgi(self):
        self.assertContains(await self.async_client.get("/ops/bus/"), 'href="/ops/bus/dead"')

    async def test_a_stream_under_asgi(self):
        response = await self.async_client.get(TAP)
        id = await bus.asend(Write("a"))
        async with aclosing(aiter(response)) as chunks:
            while id.encode() not in await anext(chunks):
                pass
