"""Services' flows as a Mermaid flowchart: channels are round, and subscriptions square."""

import re
from collections.abc import Iterator, Mapping

from postroad.core.messages import topics
from postroad.core.messages.types import Kind
from postroad.core.subscriptions.contract import Contract, SubscriptionContract

# Mermaid interprets HTML, Markdown, icons and formulas in a label. So everything is escaped except letters,
# digits and harmless punctuation between them.
_MARKUP = re.compile(r"(?![^\W_]|(?<=[^\W_])[ ._/-](?=[^\W_])|(?<=[^\W_])\.(?=[*#])).", re.DOTALL)


def diagram(services: Mapping[str, Contract]) -> str:
    chart = _Chart(services)
    subgraphs = [line for bus, contract in services.items() for line in chart.service(bus, contract)]
    return "\n    ".join(["flowchart LR", *subgraphs, *chart.channels(), *chart.edges])


def _text(text: str) -> str:
    return _MARKUP.sub(lambda found: f"#{ord(found[0])};", text)


class _Chart:
    def __init__(self, services: Mapping[str, Contract]) -> None:
        self.edges: list[str] = []
        self._ids: dict[tuple[str, ...], str] = {}
        self._kinds: dict[str, Kind] = {}
        for contract in services.values():
            self._kinds |= {name: message.kind for name, message in contract.messages.items()}
            self._kinds |= {channel: contract.messages[name].kind for channel, name in contract.outputs()}
        self._returned = {
            channel
            for contract in services.values()
            for each in contract.subscriptions.values()
            for channel in each.sends
        }

    def _id(self, *name: str) -> str:
        return self._ids.setdefault(name, f"n{len(self._ids)}")

    def channels(self) -> Iterator[str]:
        return (f'{id}(["{_text(name[1])}"])' for name, id in self._ids.items() if name[0] == "channel")

    def service(self, bus: str, contract: Contract) -> Iterator[str]:
        yield f'subgraph {self._id("bus", bus)} ["{_text(bus)}"]'
        if sends := [name for name in contract.sends if name not in self._returned]:
            yield f'    {self._id("application", bus)}[/"application"/]'
            self.edges += (
                f"{self._id('application', bus)} --> {self._id('channel', name)}" for name in sends
            )
        for name, each in contract.subscriptions.items():
            node = self._id("subscription", bus, name)
            pattern = "" if each.pattern == "handler" else f"<br>«{_text(each.pattern)}»"
            yield f'    {node}["{_text(name)}{pattern}"]'
            self.edges += self._inputs(node, each)
            self.edges += (f"{node} --> {self._id('channel', channel)}" for channel in each.sends)
        yield "end"

    def _inputs(self, node: str, subscription: SubscriptionContract) -> Iterator[str]:
        for topic, role in subscription.on.items():
            arrow = "-.->" if role == "tap" else "-->"
            if not topics.is_pattern(topic):
                yield f"{self._id('channel', topic)} {arrow} {node}"
            elif subscription.takes_envelopes:
                yield f"{self._id('channel', topic)} {arrow} {node}"
                for channel, kind in self._kinds.items():
                    if topic in subscription.listens(channel, kind):
                        yield f"{self._id('channel', channel)} -.- {self._id('channel', topic)}"
            elif not any(
                topics.matches(topic, name) for name in subscription.on if name in subscription.takes
            ):
                yield f"{self._id('channel', topic)} {arrow} {node}"
        for reply in subscription.replies:
            yield f"{self._id('channel', reply)} -. reply .-> {node}"
