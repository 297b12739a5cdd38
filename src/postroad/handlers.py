"""A group of handlers, patterns, resources and middleware. A `Bus` is one, and can include others."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, Unpack, overload

from postroad.core.errors import DeclarationError
from postroad.core.handlers.functions import Declared, Function
from postroad.core.handlers.inputs import Inputs
from postroad.core.handlers.middleware import UserMiddleware
from postroad.core.handlers.options import HandlerOptions, Options
from postroad.core.handlers.resources import Resource
from postroad.core.handlers.subscription import Subscription
from postroad.patterns.decorators import PatternDecorators
from postroad.sending.intake import Source


class Handlers(PatternDecorators):
    """Lets a module declare handlers without importing the bus: see `Bus.include`."""

    def __init__(self) -> None:
        self.subscriptions: dict[str, Subscription] = {}
        self.resources: dict[Any, Resource] = {}
        self.sources: list[Source] = []
        self._middleware: list[UserMiddleware] = []
        self._included: list[Handlers] = []
        self._includers: list[Handlers] = []

    @overload
    def handler(self, function: Declared, /, **options: Unpack[HandlerOptions]) -> Declared: ...

    @overload
    def handler(self, /, **options: Unpack[HandlerOptions]) -> Callable[[Declared], Declared]: ...

    def handler(self, function: Any = None, /, **options: Unpack[HandlerOptions]) -> Any:
        """Subscribe a function to the channel of its first parameter's type. It stays a plain function."""

        def build(handler: Function) -> Subscription:
            checked = Options.of(handler.name, options)
            return Subscription([handler], Inputs(checked.name, handler.takes, checked.on), checked)

        return self._bare_or_called(function, build)

    def resource(self, function: Declared) -> Declared:
        """Provide what a function returns or yields to every parameter of that type.

        It is opened once a worker, or for each message if it takes `Context` or `db`.
        """
        self._provide(Resource(function))
        return function

    def middleware(self, function: Declared) -> Declared:
        """Run a generator function around every handler and pattern of this bus or group.

        It yields once, where the handler is to run, and the handler's error is raised there. Its
        parameters are filled by type. The first that is declared is the outermost.
        """
        self._middleware.append(UserMiddleware(function))
        return function

    def _middleware_by_subscription(self) -> dict[str, list[UserMiddleware]]:
        found = {name: list(self._middleware) for name in self.subscriptions}
        for group in self._included:
            if group._middleware and not group.subscriptions:
                raise DeclarationError(
                    f"{group._middleware[0].function.name} would never run, as a group's middleware runs "
                    "around that group's handlers, and it has none: declare it with @bus.middleware"
                )
            for name, inner in group._middleware_by_subscription().items():
                found[name] += [each for each in inner if each not in found[name]]
        return found

    def include(self, *others: "Handlers | ModuleType") -> None:
        """Take on the declarations of other groups, or of the groups that modules hold."""
        for other in others:
            candidates = vars(other).values() if isinstance(other, ModuleType) else [other]
            groups = [each for each in candidates if isinstance(each, Handlers)]
            if not groups:
                raise DeclarationError(
                    f"there is nothing to include in {getattr(other, '__name__', other)}: "
                    "declare its handlers on `handlers = Handlers()`, and include that or its module"
                )
            for group in groups:
                if group is not self and self not in group._includers:
                    group._includers.append(self)
                    self._included.append(group)
                    for subscription in list(group.subscriptions.values()):
                        self.subscribe(subscription)
                    for resource in list(group.resources.values()):
                        self._provide(resource)
                    for source in group.sources:
                        self.add_source(source)

    def subscribe(self, subscription: Subscription) -> None:
        if self.subscriptions.get(subscription.name) is subscription:
            return
        if subscription.name in self.subscriptions:
            raise DeclarationError(
                f"two subscriptions are named {subscription.name!r}: give one its own name="
            )
        for other in self.subscriptions.values():
            _refuse_rivals(other, subscription)
        self.subscriptions[subscription.name] = subscription
        self._changed()
        for includer in self._includers:
            includer.subscribe(subscription)

    def add_source(self, source: Source) -> None:
        if source not in self.sources:
            self.sources.append(source)
            for includer in self._includers:
                includer.add_source(source)

    def _provide(self, resource: Resource) -> None:
        if self.resources.get(resource.type) is resource:
            return
        if other := self.resources.get(resource.type):
            raise DeclarationError(
                f"{other.function.name} and {resource.function.name} provide the same type: "
                "tell them apart with typing.NewType"
            )
        self.resources[resource.type] = resource
        for includer in self._includers:
            includer._provide(resource)

    def _changed(self) -> None:
        pass


def _refuse_rivals(first: Subscription, second: Subscription) -> None:
    taken = {route.topic: route.role for route in first.inputs.routes}
    for topic, role in second.inputs.routes:
        if {taken.get(topic), role} in ({"handler"}, {"handler", "subscriber"}) and topic in taken:
            raise DeclarationError(
                f"{first.name} and {second.name} both handle {topic!r}, and a command or document has one "
                "handler: remove one, or declare the message with @event"
            )
