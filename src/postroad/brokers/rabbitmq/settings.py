"""What an amqp:// or amqps:// URL says. TLS options have the names that RabbitMQ gives them."""

import ssl
from urllib.parse import urlsplit

import pika
from pika.credentials import ExternalCredentials

from postroad.brokers.address import BrokerAddress
from postroad.core.errors import DeclarationError

TLS_OPTIONS = ("cacertfile", "certfile", "keyfile", "server_name_indication")
OPTIONS = ("timeout", "prefetch", "settle", "attribute_prefix", "auth_mechanism", *TLS_OPTIONS)


class Settings:
    def __init__(self, address: BrokerAddress) -> None:
        for option in address.options:
            if option not in OPTIONS:
                raise address.unknown_option(option, ", ".join(OPTIONS))
            if option in TLS_OPTIONS and address.scheme != "amqps":
                raise DeclarationError(f"`{option}` needs TLS: start the broker's URL with amqps://")
        if "," in address.hosts:
            raise DeclarationError(f"{address} has several hosts: name one, such as a load balancer")
        self.address = address
        self.timeout = address.timeout
        # Give all workers of a service the same. A quorum queue hands a smaller window only part
        # of what a larger one gave back, and if that comes back too, puts it behind the rest.
        self.prefetch = address.number("prefetch", 1000, most=2000)
        self.settle = address.number("settle", 2, least=0, most=60)  # seconds before a new queue is bound
        # The CloudEvents AMQP binding has the first. Knative and the Python SDK's RabbitMQ binding
        # read only the second.
        self.attribute_prefix = address.choice("attribute_prefix", "cloudEvents_", "ce-")
        self._by_certificate = address.choice("auth_mechanism", "plain", "external") == "external"

    def parameters(self) -> pika.ConnectionParameters:
        address = self.address
        location = urlsplit(str(address))
        secure = address.scheme == "amqps"
        login = ("guest", "guest") if address.user is None else (address.user, address.password or "")
        return pika.ConnectionParameters(
            host=location.hostname or "",
            port=location.port or (5671 if secure else 5672),
            virtual_host=address.path or "/",
            credentials=ExternalCredentials() if self._by_certificate else pika.PlainCredentials(*login),
            ssl_options=self._tls(location.hostname) if secure else None,
            heartbeat=max(1, self.timeout // 2),
            socket_timeout=self.timeout,
            stack_timeout=self.timeout,
            # Past pika's lower default, a large message would end each connection that got it.
            max_inbound_message_body_size=pika.ConnectionParameters.MAX_INBOUND_MESSAGE_BODY_SIZE_LIMIT,
        )

    def _tls(self, host: str | None) -> pika.SSLOptions:
        options = self.address.options
        try:
            context = ssl.create_default_context(cafile=options.get("cacertfile"))
            if "certfile" in options:
                # With no password given, OpenSSL would prompt for that of an encrypted key.
                context.load_cert_chain(options["certfile"], options.get("keyfile"), password="")
        except OSError as error:
            raise DeclarationError(
                f"the TLS files for {self.address} cannot be read ({error}): "
                "point cacertfile, certfile and keyfile at unencrypted PEM files"
            ) from None
        return pika.SSLOptions(context, options.get("server_name_indication", host))
