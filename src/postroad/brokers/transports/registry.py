"""Finds the transport for a URL by its scheme, among the built-in ones and packages' entry points."""

import re
from collections.abc import Callable

from postroad.brokers.protocol import Routes, Transport
from postroad.core.errors import DeclarationError, describe

ENTRY_POINT_GROUP = "postroad.transports"

# These are entry points too. They are listed here so that they work without the package's metadata, and
# so that using one does not scan every installed package.
_BUILT_IN = {
    "amqp": "postroad.brokers.transports.rabbitmq.transport:RabbitMQ",
    "amqps": "postroad.brokers.transports.rabbitmq.transport:RabbitMQ",
    "kafka": "postroad.brokers.transports.kafka.transport:Kafka",
    "kafkas": "postroad.brokers.transports.kafka.transport:Kafka",
    "sqs": "postroad.brokers.transports.sqs.transport:Sqs",
}
_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*)://", re.IGNORECASE)


def open_transport(url: str, routes: Routes | None = None) -> Transport:
    """Create the transport for a URL, and check its settings. It does not connect.

    Args:
        url: An `amqp://`, `amqps://`, `kafka://`, `kafkas://` or `sqs://` URL, or one whose scheme a
            package has registered in the entry point group `postroad.transports`.
        routes: Channels to bind to existing places.

    Returns:
        The transport.

    Raises:
        DeclarationError: The URL or a route is wrong, or the scheme's entry point does not work.
        PostroadError: The transport's client library is not installed.
    """
    transport = create_transport(url).with_routes(routes or {})
    transport.check()
    return transport


def create_transport(url: str) -> Transport:
    # No error here shows more of the URL than its scheme, because the rest may hold a password.
    found = _SCHEME.match(url := url.strip())
    if not found:
        raise DeclarationError(
            "the broker's URL is malformed: start it with a scheme, as in "
            "amqp://user:password@host:5672/vhost or kafka://host:9092"
        )
    scheme = found[1].lower()
    factory = _load_factory(scheme)
    try:
        transport = factory(url)
    except TypeError as error:
        raise DeclarationError(
            f"the entry point for {scheme}:// raised TypeError: it must take the URL, and return a Transport "
            "that implements declare, publisher and consumer"
        ) from error
    if not isinstance(transport, Transport):
        raise DeclarationError(
            f"the entry point for {scheme}:// returned a {type(transport).__name__}: "
            "make it return an instance of a subclass of postroad.brokers.Transport"
        )
    return transport


def _load_factory(scheme: str) -> Callable[[str], object]:
    from importlib.metadata import EntryPoint, entry_points  # Slow to import, and most buses have no broker.

    targets = {_BUILT_IN[scheme]} if scheme in _BUILT_IN else set()
    installed = () if targets else entry_points(group=ENTRY_POINT_GROUP)
    targets.update(each.value for each in installed if each.name.lower() == scheme)
    if not targets:
        known = dict.fromkeys([*_BUILT_IN, *sorted(each.name for each in installed)])
        raise DeclarationError(
            f"{scheme}:// is no known broker: use {', '.join(f'{name}://' for name in known)}, or install a "
            f"package that has {scheme!r} in the entry point group {ENTRY_POINT_GROUP!r}"
        )
    if len(targets) > 1:
        raise DeclarationError(
            f"several packages register {scheme}://, as {' and '.join(sorted(targets))}: "
            "uninstall all but one, or give the bus a transport object"
        )
    [target] = targets
    try:
        factory: Callable[[str], object] = EntryPoint(scheme, target, ENTRY_POINT_GROUP).load()
    except Exception as error:
        raise DeclarationError(
            f"the entry point {target} for {scheme}:// cannot be loaded ({describe(error)}): "
            "reinstall its package with its dependencies, or correct the entry point"
        ) from error
    if not callable(factory):
        raise DeclarationError(
            f"the entry point {target} for {scheme}:// is not callable: "
            "point it at a class or function that takes the URL and returns a Transport"
        )
    return factory
