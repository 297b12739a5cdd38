"""A service's contract as an AsyncAPI 3.0 document."""

import re
from typing import Any

from postroad.core.messages import topics
from postroad.core.serialization.content_types import JSON
from postroad.core.subscriptions.contract import Contract, MessageContract, SubscriptionContract

Json = dict[str, Any]

_ONE_SCHEMA = ("additionalProperties", "contains", "else", "if", "items", "not", "propertyNames", "then")
_SCHEMA_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_SCHEMA_MAPS = ("patternProperties", "properties")


def asyncapi(bus: str, contract: Contract, version: str) -> Json:
    document = _Document(contract)
    for name, each in contract.subscriptions.items():
        for topic in each.on:
            document.add(
                "receive", name, topic, _types_on(topic, each, contract), f"The {each.pattern} {name}"
            )
        for reply in each.replies:
            document.add("receive", name, reply, [reply], f"The {each.pattern} {name}, as a reply,")
        for channel, types in each.sends.items():
            document.add("send", name, channel, types, f"The {each.pattern} {name}")
    for name in contract.sends:
        document.add("send", bus, name, [name], "The application")
    return {
        "asyncapi": "3.0.0",
        "info": {"title": bus, "version": version},
        "defaultContentType": JSON,
        "channels": document.channels,
        "operations": document.operations,
        "components": {"messages": document.messages, "schemas": document.schemas},
    }


def _types_on(topic: str, subscription: SubscriptionContract, contract: Contract) -> list[str]:
    known = contract.messages if subscription.takes_envelopes else subscription.takes
    matching = [name for name in known if topic in subscription.listens(name, contract.messages[name].kind)]
    return matching or subscription.takes


class _Keys:
    """Gives each name a unique key, using only the characters that AsyncAPI allows in a reference."""

    def __init__(self) -> None:
        self._keys: dict[object, str] = {}
        self._taken: set[str] = set()

    def __call__(self, *words: str) -> str:
        if words not in self._keys:
            spelled = ".".join(words).replace("*", "one").replace("#", "any")
            key = plain = re.sub(r"[^A-Za-z0-9._-]", "_", spelled)
            while key in self._taken:
                key = f"{plain}-{len(self._taken)}{key[len(plain) :]}"
            self._taken.add(key)
            self._keys[words] = key
        return self._keys[words]


class _Document:
    def __init__(self, contract: Contract) -> None:
        self.channels: Json = {}
        self.operations: Json = {}
        self.messages: Json = {}
        self.schemas: Json = {}
        self._key = _Keys()
        for name, message in contract.messages.items():
            self.messages[self._key(name)] = self._message(name, message)

    def add(self, action: str, owner: str, topic: str, types: list[str], actor: str) -> None:
        key = self._key(topic)
        channel = self.channels.setdefault(key, {"address": topic, "messages": {}})
        if topics.is_pattern(topic):
            channel["description"] = "A topic pattern: `*` is one word, and `#` is zero or more."
        operation: Json = {
            "action": action,
            "summary": f"{actor} {action}s {'from' if action == 'receive' else 'to'} {topic}",
            "channel": {"$ref": f"#/channels/{key}"},
        }
        for message in map(self._key, types):
            channel["messages"][message] = {"$ref": f"#/components/messages/{message}"}
            operation.setdefault("messages", []).append({"$ref": f"#/channels/{key}/messages/{message}"})
        self.operations[self._key(owner, action, topic)] = operation

    def _message(self, name: str, message: MessageContract) -> Json:
        described: Json = {"name": name, "tags": [{"name": message.kind}]}
        if message.content_type != JSON:
            described["contentType"] = message.content_type
        if message.schema is not None:
            for title, schema in message.schema.get("$defs", {}).items():
                self.schemas[self._key(name, title)] = self._draft_7(schema, name)
            described["payload"] = self._draft_7(message.schema, name)
        return described | {"x-postroad": {"version": message.version, "key": message.key, "id": message.id}}

    def _draft_7(self, schema: Any, owner: str) -> Any:
        """Convert a schema to draft 7, which AsyncAPI extends. Definitions move to `components`."""
        if not isinstance(schema, dict):
            return schema
        out: Json = {}
        for keyword, value in schema.items():
            if keyword in _ONE_SCHEMA:
                out[keyword] = self._draft_7(value, owner)
            elif keyword in _SCHEMA_LISTS:
                out[keyword] = [self._draft_7(each, owner) for each in value]
            elif keyword in _SCHEMA_MAPS:
                out[keyword] = {name: self._draft_7(each, owner) for name, each in value.items()}
            elif keyword == "$ref" and value.startswith("#/$defs/"):
                out[keyword] = f"#/components/schemas/{self._key(owner, value.removeprefix('#/$defs/'))}"
            # `discriminator` has another meaning in AsyncAPI.
            elif keyword not in ("$defs", "discriminator"):
                out[keyword] = value
        if "prefixItems" in out:
            out["additionalItems"], out["items"] = out.get("items", True), out.pop("prefixItems")
        if "$ref" in out and len(out) > 1:  # Draft 7 ignores any keyword beside a `$ref`.
            out["allOf"] = [{"$ref": out.pop("$ref")}, *out.get("allOf", ())]
        return out
