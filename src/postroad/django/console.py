"""The console as a view of the project, for its own users. It works under WSGI and ASGI."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.urls import include, re_path
from django.views.decorators.csrf import csrf_exempt
from starlette.requests import Request

from postroad.console import Console, Operator
from postroad.django import bus
from postroad.django.asgi_view import respond
from postroad.stores.protocol import Store

__all__ = ["console_urls"]

_OPERATOR = "postroad.operator"


class _ProjectConsole(Console):
    def _is_allowed_host(self, request: Request) -> bool:
        return True  # Django has checked it against `ALLOWED_HOSTS`.


@lru_cache(maxsize=1)
def _console(store: Store) -> Console:
    """A console keeps its bus's store, and in tests each harness has another."""
    return _ProjectConsole(bus, user=lambda request: request.scope[_OPERATOR])


def _superuser(request: HttpRequest) -> Operator | None:
    user: Any = request.user
    is_admitted = user.is_active and getattr(user, "is_superuser", False)
    return Operator(user.get_username(), may_act=True) if is_admitted else None


def console_urls(user: Callable[[HttpRequest], Operator | None] = _superuser) -> Any:
    """Mount the console in a URLconf, as in `path("postroad/", console_urls())`.

    Args:
        user: Takes Django's request, and returns its user as an `Operator`, or None to refuse it. By default
            only superusers are admitted.

    Returns:
        What `include()` returns.
    """

    @csrf_exempt  # The console checks a token of its own.
    @transaction.non_atomic_requests
    def console(request: HttpRequest, page: str, **_: object) -> HttpResponseBase:
        if (operator := user(request)) is not None:
            prefix = request.path.removesuffix(page)
            return respond(_console(bus.store), request, prefix, {_OPERATOR: operator})
        if request.user.is_authenticated:
            raise PermissionDenied
        from django.contrib.auth.views import redirect_to_login  # It imports models.

        return redirect_to_login(request.get_full_path())

    return include([re_path(r"^(?P<page>.*)$", console)])
