"""A replier that answers, fails, hangs or crashes, as each request asks."""

import asyncio
import os
from dataclasses import dataclass

from postroad import Bus, Retry, command, document


@command("oracle.ask", id="number")
@dataclass
class Ask:
    number: int
    how: str = "double"


@document("oracle.answer", id="number")
@dataclass
class Answer:
    number: int


bus = Bus("oracle")


@bus.handler(retry=Retry(attempts=1), timeout=1)
async def answer(ask: Ask) -> Answer | None:
    if ask.how == "crash":
        os._exit(1)
    if ask.how == "hang":
        await asyncio.sleep(60)
    if ask.how == "fail":
        raise ValueError("unlucky")
    return {"double": Answer(2 * ask.number), "zero": Answer(0)}.get(ask.how)
