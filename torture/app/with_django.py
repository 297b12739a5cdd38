"""A handler that writes through Django's ORM."""

import os
from collections.abc import Iterator
from urllib.parse import urlsplit

import django
from django.conf import settings
from django.db import models, transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from postroad import Context, Handlers
from torture.app.effects import ON_SQLITE, SET_TENANT, SOON, begin, columns, enter_tenant
from torture.app.messages import Voucher

url = urlsplit(os.environ["POSTROAD_STORE"])
database = {"ENGINE": f"django.db.backends.{'sqlite3' if ON_SQLITE else 'postgresql'}", "NAME": url.path[1:]}
if not ON_SQLITE:
    database |= {"USER": url.username, "HOST": url.hostname, "PORT": url.port}
settings.configure(DATABASES={"default": database}, TIME_ZONE="UTC", LOGGING_CONFIG=None)
django.setup()


class Effect(models.Model):
    position = models.BigAutoField(primary_key=True)
    kind = models.TextField()
    key = models.TextField()
    number = models.IntegerField()
    cents = models.IntegerField()
    tenant = models.TextField()

    class Meta:
        app_label, db_table = "bank", "effect"


handlers = Handlers()


@handlers.middleware
def as_tenant(ctx: Context, db: BaseDatabaseWrapper) -> Iterator[None]:
    if enter_tenant(ctx):
        with db.cursor() as cursor:
            cursor.execute(SET_TENANT, [ctx.tenant])
    yield


@handlers.handler(retry=SOON)
def redeem(voucher: Voucher, db: BaseDatabaseWrapper, ctx: Context) -> None:
    with transaction.atomic():
        Effect.objects.create(**columns("voucher", voucher))
    begin("voucher", voucher, ctx)
