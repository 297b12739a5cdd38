"""A backend for `django.tasks`, which came with Django 6."""

from postroad.django.tasks.backend import Backend

__all__ = ["Backend"]
