"""A group of handlers, patterns, resources and middleware. `Bus` is a subclass."""

from collections.abc import Callable
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction
from types import ModuleType
from typing import Any, Unpack, overload

from postroad.core.durations import Duration
from postroad.core.errors import DeclarationError
from postroad.core.handlers.functions import Declared, Function
from postroad.core.handlers.middleware import UserMiddleware
from postroad.core.handlers.options import HandlerOptions, Options
from postroad.core.handlers.resources import Resource
from postroad.core.subscriptions.inputs import Inputs
from postroad.core.subscriptions.subscription import Subscription
from postroad.patterns.debounce import Debounced
from postroad.patterns.decorators.stateful import StatefulPatterns
from postroad.patterns.decorators.stateless import StatelessPatterns
from postroad.sending.intake import Source


class Handlers(StatelessPatterns, StatefulPatterns):
    """A group of declarations, which lets a module declare handlers without importing the bus.

    It has the same decorators as `Bus`. Add the group to a bus with `include`.
    """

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
    def handler(
        self,
        /,
        *,
        debounce: Duration | None = None,
        max_wait: Duration | None = None,
        **options: Unpack[HandlerOptions],
    ) -> Callable[[Declared], Declared]: ...

    def handler(
        self,
        function: Any = None,
        /,
        *,
        debounce: Duration | None = None,
        max_wait: Duration | None = None,
        **options: Unpack[HandlerOptions],
    ) -> Any:
        """Subscribe a function to messages. Use it as `@bus.handler` or `@bus.handler(...)`.

        The annotation of the first parameter selects the messages: a message class, a union of them, a `list`
        of those to get many at once, or `Envelope` for undecoded messages. Other parameters are injected by
        type: `Context`, a database connection, or a resource. Messages that the function returns or yields
        are sent in the commit that acknowledges the incoming one.

        Args:
            function: The handler, sync or async. Omit it when giving options.
            debounce: A quiet period. Of each key's messages, only one that has had no successor for this long
                is handled, and the earlier ones are superseded.
            max_wait: With `debounce`, the longest that a steady stream can put a run off. The default is ten
                quiet periods.
            **options: See `HandlerOptions`.

        Returns:
            The function unchanged, or a decorator if no function was given.

        Raises:
            DeclarationError: The signature or an option is invalid, the name is taken, or the command or
                document already has a handler.
        """

        def build(handler: Function) -> Subscription:
            if debounce is not None:
                return Debounced(handler, options, debounce, max_wait)
            if max_wait is not None:
                raise DeclarationError(f"{handler.name}: max_wait= limits debounce=, so give that too")
            checked = Options.of(handler.name, options)
            return Subscription([handler], Inputs(checked.name, handler.takes, checked.on), checked)

        return self._bare_or_called(function, build)

    def resource(self, function: Declared) -> Declared:
        """Declare a resource: a value that is injected into every parameter annotated with its type.

        It is opened once per worker and shared by the worker's threads. If the function takes `Context` or a
        database connection, it is opened once per message instead.

        Args:
            function: A sync or async function that returns the resource, or yields it and then closes it. Its
                return annotation gives the type, and its parameters are injected too.

        Returns:
            The function unchanged.

        Raises:
            DeclarationError: The return annotation is missing, or another resource has the same type.
        """
        self._provide(Resource(function))
        return function

    def middleware(self, function: Declared) -> Declared:
        """Run a generator function around every handler and pattern of this bus or group.

        The first middleware that is declared is the outermost.

        Args:
            function: A sync or async generator function that yields exactly once. The handler runs at the
                `yield`, and its error is raised there. Parameters are injected by type.

        Returns:
            The function unchanged.

        Raises:
            DeclarationError: The function has no `yield`, or a parameter has no annotation.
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
        """Add the declarations of other groups, including any that they gain later.

        Args:
            *others: `Handlers` objects, or modules that have one or more of them at the top level.

        Raises:
            DeclarationError: A module has no group, or a declaration conflicts with one in this group.
        """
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
        """Add a subscription object. The decorators and the sinks in `postroad.endpoints` call this.

        Args:
            subscription: The subscription. Adding the same object again does nothing.

        Raises:
            DeclarationError: Its name is taken, or its command or document already has a handler.
        """
        if self.subscriptions.get(subscription.name) is subscription:
            return
        if subscription.name in self.subscriptions:
            raise DeclarationError(
                f"two subscriptions are named {subscription.name!r}: give one its own name="
            )
        for other in self.subscriptions.values():
            _check_single_handler(other, subscription)
        self.subscriptions[subscription.name] = subscription
        self._changed()
        for includer in self._includers:
            includer.subscribe(subscription)

    def add_source(self, source: Source) -> None:
        """Add a source, which runs in a worker and brings in messages from outside.

        Args:
            source: The source. Adding it again does nothing.

        Raises:
            DeclarationError: It has no `name`, or no sync `serve` method.
        """
        serve = getattr(source, "serve", None)
        is_source = isinstance(getattr(source, "name", None), str) and not isinstance(source, type)
        lazy = iscoroutinefunction, isgeneratorfunction, isasyncgenfunction  # Calling these runs nothing.
        if not is_source or not callable(serve) or any(is_kind(serve) for is_kind in lazy):
            raise DeclarationError(
                f"{source!r} is not a source: pass an object with a `name`, and a plain `def serve(intake)` "
                "that calls intake.send"
            )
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
        """Called when a subscription is added, so that a bus can register again."""


def _check_single_handler(first: Subscription, second: Subscription) -> None:
    taken = {route.topic: route.role for route in first.inputs.routes}
    for topic, role in second.inputs.routes:
        if {taken.get(topic), role} in ({"handler"}, {"handler", "subscriber"}) and topic in taken:
            raise DeclarationError(
                f"{first.name} and {second.name} both handle {topic!r}, and a command or document has one "
                "handler: remove one, or declare the message with @event"
            )
