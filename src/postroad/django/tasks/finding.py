"""Finds the task that a message names, without letting a message import or call whatever it likes."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any, cast

from django.apps import apps
from django.conf import settings
from django.tasks import Task
from django.tasks.exceptions import InvalidTask


def find_task(path: str) -> Task[..., Any]:
    name = path.rpartition(".")[0]
    if name not in sys.modules:
        _import(name)
    # `import_module` waits for another thread that is in the middle of importing it.
    module = import_module(name) if name in sys.modules and name != "__main__" else None
    for value in list(vars(module).values()) if module else ():
        # `isinstance` would evaluate Django's lazy objects.
        if issubclass(type(value), Task) and value.module_path == path:
            return cast("Task[..., Any]", value)
    raise InvalidTask(
        f"{path!r} is not a task that workers can find: put the function under @task in an installed app, "
        "or in a module that a handlers module or the URLconf imports"
    )


def _import(name: str) -> None:
    project = (settings.SETTINGS_MODULE or "").partition(".")[0]
    packages = [project, *(app.name for app in apps.get_app_configs())]
    if any(f"{name}.".startswith(f"{package}.") for package in packages) and "__main__" not in name:
        try:
            import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    elif urls := getattr(settings, "ROOT_URLCONF", None):
        import_module(urls)
