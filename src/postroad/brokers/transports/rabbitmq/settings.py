"""The options of an amqp:// or amqps:// URL. The TLS options have the names that RabbitMQ gives them."""

import ssl

from postroad.brokers.transports.address import BrokerAddress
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
        # All workers of a service need the same prefetch. With a smaller one, a worker gets only part of
        # what another has requeued. If that part is requeued again, a quorum queue puts it behind the rest.
        self.prefetch = address.number("prefetch", 1000, most=2000)
        self.settle = address.number("settle", 2, least=0, most=60)  # Seconds before a new queue is bound.
        # The CloudEvents AMQP binding specifies "cloudEvents_". Knative and the Python SDK's RabbitMQ
        # binding read only "ce-".
        self.attribute_prefix = address.choice("attribute_prefix", "cloudEvents_", "ce-")
        self.logs_in_by_certificate = address.choice("auth_mechanism", "plain", "external") == "external"

    def tls_context(self) -> ssl.SSLContext:
        options = self.address.options
        try:
            context = ssl.create_default_context(cafile=options.get("cacertfile"))
            if "certfile" in options:
                # Without a password, OpenSSL would prompt on the terminal if the key is encrypted.
                context.load_cert_chain(options["certfile"], options.get("keyfile"), password="")
        except OSError as error:
            raise DeclarationError(
                f"the TLS files for {self.address} cannot be read ({error}): "
                "point cacertfile, certfile and keyfile at unencrypted PEM files"
            ) from None
        return context
