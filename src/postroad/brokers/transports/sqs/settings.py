"""The parts and options of an sqs:// URL."""

import re

from postroad import DeclarationError
from postroad.brokers import BrokerAddress

OPTIONS = ("prefix", "timeout", "visibility", "settle", "endpoint_url", "sns_endpoint_url")

_REGION = re.compile(r"[a-z]+(-[a-z]+)+-\d+")
_PREFIX = re.compile(r"\w{1,30}", re.ASCII)  # It has no hyphen, because one ends it in a queue's name.
_ENDPOINT = re.compile(r"https?://[\w.:\[\]-]+(/[\w./-]*)?", re.ASCII)


class Settings:
    def __init__(self, address: BrokerAddress) -> None:
        for option in address.options:
            if option not in OPTIONS:
                raise address.unknown_option(option, ", ".join(OPTIONS))
        if not _REGION.fullmatch(address.hosts) or address.path:
            raise DeclarationError(
                "an sqs:// URL names only a region, as in sqs://eu-west-1: give a server as endpoint_url="
            )
        if bool(address.user) != bool(address.password):
            raise DeclarationError(
                f"the URL of {address} has half of an access key: write it as key_id:secret@, "
                "or leave both out to use the environment's credentials"
            )
        self.address = address
        self.timeout = address.timeout
        self.visibility = address.number("visibility", 30, least=2, most=3600)
        self.settle = address.number("settle", 2, least=0, most=60)
        self.prefix = address.options.get("prefix", "postroad")
        if not _PREFIX.fullmatch(self.prefix):
            raise DeclarationError("`prefix` in the broker's URL must be 1 to 30 letters, digits or _")
        self.sqs_endpoint = self._endpoint("endpoint_url")
        self.sns_endpoint = self._endpoint("sns_endpoint_url") or self.sqs_endpoint

    def _endpoint(self, option: str) -> str | None:
        url = self.address.options.get(option)
        if url is not None and not _ENDPOINT.fullmatch(url):
            raise DeclarationError(f"`{option}` in the broker's URL must look like https://host:port")
        return url
