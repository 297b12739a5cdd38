"""A broker's URL, taken apart so that no error needs to repeat it."""

import math
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from postroad.core.errors import DeclarationError

DEFAULT_TIMEOUT = 20


@dataclass(frozen=True)
class BrokerAddress:
    scheme: str
    hosts: str
    path: str
    user: str | None
    password: str | None = field(repr=False)
    options: dict[str, str] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> "BrokerAddress":
        malformed = DeclarationError(
            "the broker's URL is malformed: write it as amqp://user:password@host:5672/vhost or "
            "kafka://host:9092, with any of @ / ? # [ ] in a password or option percent-encoded"
        )
        try:
            parts = urlsplit(url.strip())
        except ValueError:
            raise malformed from None
        hosts = parts.netloc.rpartition("@")[2]
        # Any of these means that a password may have spilled into the parts that errors show.
        bad_port = any(":" in host and not _ends_in_port(host) for host in hosts.split(","))
        if not hosts or bad_port or parts.fragment or "@" in parts.path + parts.query:
            raise malformed
        return cls(
            scheme=parts.scheme,
            hosts=hosts,
            path=unquote(parts.path.removeprefix("/")),
            user=parts.username and unquote(parts.username),
            password=parts.password and unquote(parts.password),
            options=dict(parse_qsl(parts.query, keep_blank_values=True)),
        )

    def __str__(self) -> str:
        return f"{self.scheme}://{self.hosts}"

    @property
    def family(self) -> str:
        """The scheme without the `s` of TLS."""
        if self.scheme not in ("amqp", "amqps", "kafka", "kafkas"):
            raise DeclarationError(f"{self} is no known broker: use amqp://, amqps://, kafka:// or kafkas://")
        return self.scheme.removesuffix("s")

    @property
    def timeout(self) -> int:
        """Seconds of silence after which the broker counts as unavailable."""
        return self.number("timeout", DEFAULT_TIMEOUT, most=300)

    def number(self, option: str, default: int, least: int = 1, most: float = math.inf) -> int:
        text = self.options.get(option)
        if text is None:
            return default
        if not text.isdecimal() or not least <= int(text) <= most:
            span = f"{least} or more" if most == math.inf else f"from {least} to {most}"
            raise DeclarationError(f"`{option}` in the broker's URL must be a whole number, {span}")
        return int(text)

    def choice(self, option: str, *choices: str) -> str:
        """The option's value. The first choice is the default."""
        text = self.options.get(option, choices[0])
        if text not in choices:
            raise DeclarationError(f"`{option}` in the broker's URL must be one of: {', '.join(choices)}")
        return text

    def unknown_option(self, option: str, known: str) -> DeclarationError:
        names = list(self.options)
        if option in names and any("password" in name for name in names[: names.index(option)]):
            return DeclarationError(  # it may be the rest of that password
                f"the URL of {self} has an unknown option after a password: "
                f"write & in one as %26, or use {known}"
            )
        return DeclarationError(f"the URL of {self} has the unknown option `{option}`: use {known}")


def _ends_in_port(host: str) -> bool:
    port = host.rpartition(":")[2]
    return host.endswith("]") or (port.isdecimal() and len(port) <= 5 and int(port) < 65536)
