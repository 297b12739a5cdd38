"""Names that would be markup in a diagram, or collide in AsyncAPI."""

from dataclasses import dataclass

from postroad import Bus, event


@event('a"]-->b[<img/src=x>`$$&;|.end')
@dataclass
class First: ...


@event("a_b")
@dataclass
class Second: ...


@event("a~b")
@dataclass
class Third: ...


bus = Bus("end")


@bus.handler(name='_x_ **y** fa:fa-car %%{init}%% "größe"')
def handle(message: First | Second | Third) -> None: ...
