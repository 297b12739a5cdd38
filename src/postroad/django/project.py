"""The target `postroad.django.project:bus`. A worker is a new interpreter, so this sets Django up."""

import django
from django.apps import apps

from postroad.django import bus

__all__ = ["bus"]

if not apps.ready:
    django.setup()
