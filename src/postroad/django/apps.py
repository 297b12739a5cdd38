"""What the app does when Django starts."""

from importlib import import_module
from typing import Any

from django.apps import AppConfig, apps
from django.core import checks
from django.db import connections
from django.db.backends.signals import connection_created
from django.db.models.signals import post_migrate
from django.utils.module_loading import module_has_submodule

from postroad.django import bus
from postroad.django.checks import check_database, check_handlers
from postroad.django.migrating import Migrating
from postroad.django.own_commits import watch_writes
from postroad.drivers.django import share_sqlite_with_workers
from postroad.drivers.django_test_case import watch_settings
from postroad.handlers import Handlers


class PostroadConfig(AppConfig):
    name = "postroad.django"
    label = "postroad"

    def ready(self) -> None:
        checks.register(check_database)
        checks.register(check_handlers)
        post_migrate.connect(Migrating(bus), sender=self, weak=False, dispatch_uid=self.name)
        connection_created.connect(_on_connect)
        for db in connections.all(initialized_only=True):
            if db.connection is not None:
                _on_connect(db)
        _import_handlers()
        if module_has_submodule(import_module("django"), "tasks"):
            # Making a backend subscribes the bus to its queues.
            import_module("django.tasks").task_backends.all()


def _on_connect(connection: Any, **_: Any) -> None:
    share_sqlite_with_workers(connection)
    watch_writes(connection)
    watch_settings(connection)


def _import_handlers() -> None:
    for app in apps.get_app_configs():
        if module_has_submodule(app.module, "handlers"):
            values = vars(import_module(f"{app.name}.handlers")).values()
            # `isinstance` would evaluate Django's lazy objects.
            bus.include(*(each for each in values if type(each) is Handlers))
