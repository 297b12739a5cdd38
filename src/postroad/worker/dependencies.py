"""What a subscription's runs need besides the message: middleware, per-message resources, and `db`."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from postroad.core.address import Address
from postroad.core.errors import DeclarationError
from postroad.core.handlers.functions import Function, union_members
from postroad.core.handlers.middleware import UserMiddleware
from postroad.core.handlers.resources import Resource
from postroad.core.messages.envelope import Envelope
from postroad.core.runs.context import Context
from postroad.core.subscriptions.subscription import Subscription
from postroad.drivers import registry


def is_per_message(resource: Resource, resources: Mapping[Any, Resource], path: tuple[Any, ...] = ()) -> bool:
    """Whether a resource takes `Context` or `db`, directly or through another resource."""
    if resource.type in path:
        raise DeclarationError(
            f"{resource.function.name} needs itself, through other resources. Each can only be provided "
            "by another @bus.resource, and not in a circle"
        )
    # A generator would let `any` stop early, and every branch must be checked for a cycle.
    found = [
        is_per_message(resources[wanted], resources, (*path, resource.type))
        if wanted in resources
        else wanted is Context or bool(_db_classes(wanted))
        for wanted in resource.function.injected.values()
    ]
    return any(found)


def _db_classes(annotation: Any) -> list[type]:
    return [cls for member in union_members(annotation) if (cls := registry.db_class(member))]


class Dependencies:
    """Raises `DeclarationError` if anything that a run would need is missing, or does not fit."""

    def __init__(
        self,
        subscription: Subscription,
        middleware: Sequence[UserMiddleware],
        resources: Mapping[Any, Resource],
        store: Address,
        replaced: Collection[Any],
    ) -> None:
        self._subscription = subscription
        self._resources = resources
        self._store = store
        self._replaced = replaced
        # Outermost first. A resource opens just before the first function that takes it.
        self.wrappers: list[UserMiddleware | Resource] = []
        for each in middleware:
            self._add_resources_of(each.function)
            self.wrappers.append(each)
        for function in subscription.functions:
            self._add_resources_of(function)
        self.functions = [*subscription.functions, *(each.function for each in self.wrappers)]

        self.db_class: type | None = None
        self.db_annotations: set[Any] = set()  # the annotations by which the functions ask for `db`
        self.db_users: list[Function] = []
        self._find_handlers_db()
        self._find_wrappers_db()
        for function in self.functions:
            self._check_parameters(function)
        subscription.require(
            self.db_class or not subscription.options.isolation,
            "isolation= is for the transaction that `db` is in: take `db`, or leave it out",
        )

    def _add_resources_of(self, function: Function) -> None:
        for wanted in function.injected.values():
            resource = None if wanted in self._replaced else self._resources.get(wanted)
            if resource and resource not in self.wrappers and is_per_message(resource, self._resources):
                self._add_resources_of(resource.function)
                self.wrappers.append(resource)

    def _unprovided(self, function: Function) -> list[Any]:
        """The parameter types that no resource provides. A resource of a connection's type is not `db`."""
        return [wanted for wanted in function.injected.values() if wanted not in self._resources]

    def _find_handlers_db(self) -> None:
        for function in self._subscription.functions:
            for wanted in self._unprovided(function):
                if cls := registry.db_class(wanted):
                    if self.db_class not in (None, cls):
                        raise DeclarationError(
                            f"{self._subscription.name} asks for two kinds of `db`, and a commit has only one"
                        )
                    self._give_db(function, wanted, cls)

    def _find_wrappers_db(self) -> None:
        asked = [
            (each.function, wanted, classes)
            for each in self.wrappers
            for wanted in self._unprovided(each.function)
            if (classes := _db_classes(wanted))
        ]
        required = (classes[0] for _, wanted, classes in asked if type(None) not in union_members(wanted))
        chosen = self.db_class or next(required, None)
        for function, wanted, classes in asked:
            if chosen and not any(registry.is_compatible(chosen, cls) for cls in classes):
                takes, runs_with = registry.class_name(classes[0]), registry.class_name(chosen)
                raise DeclarationError(
                    f"{function.name} takes a {takes}, but {self._subscription.name} runs with a "
                    f"{runs_with}, and a commit has only one `db`: use one type in both, or declare "
                    f"{function.name} on a Handlers() group that holds only the handlers it fits"
                )
            self.db_annotations.add(wanted)
            if chosen:
                self._give_db(function, wanted, chosen)

    def _give_db(self, function: Function, annotation: Any, cls: type) -> None:
        registry.check_db_parameter(cls, function, self._store)
        self.db_class = cls
        self.db_annotations.add(annotation)
        self.db_users.append(function)

    def _check_parameters(self, function: Function) -> None:
        for name, wanted in function.injected.items():
            is_filled = wanted is Context or wanted in self._resources or wanted in self.db_annotations
            if not is_filled and wanted is Envelope and name not in function.optional:
                raise DeclarationError(
                    f"{function.name}: for `{name}`, take a Context and read its `envelope`"
                )
            if not is_filled and name not in function.optional:
                raise DeclarationError(
                    f"{function.name}: nothing provides `{name}`, a {getattr(wanted, '__name__', wanted)}. "
                    "Write a function that returns one, and mark it with @bus.resource"
                )
