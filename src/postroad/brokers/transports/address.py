"""Parses a broker's URL, so that errors and logs can name the broker without showing its password."""

import math
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from postroad.core.errors import DeclarationError

DEFAULT_TIMEOUT = 20


@dataclass(frozen=True)
class BrokerAddress:
    """The parts of a broker's URL, for use in a transport. `str()` gives only the scheme and the hosts.

    Attributes:
        scheme: The scheme, in lower case.
        hosts: One or more of `host` or `host:port`, separated by commas.
        path: The path, decoded and without its first slash.
        user: The decoded user name, if there is one.
        password: The decoded password, if there is one.
        options: The query's parameters.
    """

    scheme: str
    hosts: str
    path: str
    user: str | None
    password: str | None = field(repr=False)
    options: dict[str, str] = field(repr=False)

    @classmethod
    def parse(cls, url: str) -> "BrokerAddress":
        """Parse a URL of the form `scheme://user:password@host:port/path?option=value`.

        Args:
            url: The URL. Only the scheme and a host are required.

        Returns:
            The URL's parts.

        Raises:
            DeclarationError: The URL is malformed. The error does not quote it.
        """
        malformed = DeclarationError(
            "the broker's URL is malformed: write it as scheme://user:password@host:port/path, "
            "with any of @ / ? # [ ] in a password or option percent-encoded"
        )
        try:
            parts = urlsplit(url.strip())
        except ValueError:
            raise malformed from None
        hosts = parts.netloc.rpartition("@")[2]
        # Each of these checks catches a password that has spilled into the parts that errors show.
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
    def timeout(self) -> int:
        """The `timeout` option: the seconds of silence after which the broker counts as unavailable."""
        return self.number("timeout", DEFAULT_TIMEOUT, most=300)

    def number(self, option: str, default: int, least: int = 1, most: float = math.inf) -> int:
        """Read an option that is a whole number.

        Args:
            option: The option's name.
            default: The value if the URL does not have the option.
            least: The smallest value allowed.
            most: The largest value allowed.

        Returns:
            The option's value.

        Raises:
            DeclarationError: The value is not a whole number in the range.
        """
        text = self.options.get(option)
        if text is None:
            return default
        if not text.isdecimal() or not least <= int(text) <= most:
            span = f"{least} or more" if most == math.inf else f"from {least} to {most}"
            raise DeclarationError(f"`{option}` in the broker's URL must be a whole number, {span}")
        return int(text)

    def choice(self, option: str, *choices: str) -> str:
        """Read an option that has a fixed set of values.

        Args:
            option: The option's name.
            *choices: The values allowed. The first is the default.

        Returns:
            The option's value.

        Raises:
            DeclarationError: The value is not one of the choices.
        """
        text = self.options.get(option, choices[0])
        if text not in choices:
            raise DeclarationError(f"`{option}` in the broker's URL must be one of: {', '.join(choices)}")
        return text

    def unknown_option(self, option: str, known: str) -> DeclarationError:
        """Build the error for an option that the transport does not know.

        Args:
            option: The option's name. It is not shown if it may be the rest of a password.
            known: The valid options, as text for the error.

        Returns:
            The error, for the caller to raise.
        """
        names = list(self.options)
        if option in names and any("password" in name for name in names[: names.index(option)]):
            return DeclarationError(
                f"the URL of {self} has an unknown option after a password: "
                f"write & in one as %26, or use {known}"
            )
        return DeclarationError(f"the URL of {self} has the unknown option `{option}`: use {known}")


def _ends_in_port(host: str) -> bool:
    port = host.rpartition(":")[2]
    return host.endswith("]") or (port.isdecimal() and len(port) <= 5 and int(port) < 65536)
