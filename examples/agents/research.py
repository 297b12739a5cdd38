"""A research run as one workflow: a fan-out, a critic's loop, a budget and a human's approval."""

import json
import os
from asyncio import CancelledError
from collections.abc import AsyncIterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import httpx

from postroad import Bus, Context, RequestFailed, Retry, Workflow, command, document, event

MAX_QUESTIONS = 5


@command("research.start", key="run", id="run")
@dataclass
class Research:
    run: str
    topic: str
    budget: int = 20_000  # tokens


@command("research.ask")
@dataclass
class Ask:
    role: str
    text: str
    max_tokens: int


@document("research.answer")
@dataclass
class Answer:
    text: str
    tokens: int


@event("research.proposed", key="run")
@dataclass
class Proposed:
    run: str
    draft: str


@event("research.decided", key="run")
@dataclass
class Decided:
    run: str
    is_approved: bool


Ending = Literal["approved", "declined", "unanswered", "over budget", "failed", "cancelled"]


@event("research.ended", key="run")
@dataclass
class Ended:
    run: str
    ending: Ending
    tokens: int


bus = Bus("research")


class OverBudget(Exception):
    pass


class Team:
    """Asks the model for a workflow. A replay adds up the same replies again, so nothing is stored."""

    def __init__(self, flow: Workflow, budget: int) -> None:
        self.spent = 0
        self._flow, self._budget = flow, budget

    async def ask(self, role: str, *texts: str) -> list[str]:
        share = (self._budget - self.spent) // len(texts)
        if share < 100:
            raise OverBudget
        answers = await self._flow.gather([Ask(role, text, min(share, 2000)) for text in texts], Answer)
        self.spent += sum(answer.tokens for answer in answers)
        return [answer.text for answer in answers]


async def write_report(topic: str, team: Team) -> str:
    [plan] = await team.ask("Plan: list the questions to research, one a line.", topic)
    questions = [line for line in plan.splitlines() if line.strip()][:MAX_QUESTIONS] or [topic]
    brief = "\n\n".join([topic, *await team.ask("Research this question, and list the facts.", *questions)])
    [draft] = await team.ask("Write a short report from these notes.", brief)
    while True:  # The budget ends it, if the critic does not.
        [verdict] = await team.ask("Review this report. Answer APPROVED, or say what to change.", draft)
        if verdict.upper().startswith("APPROVED"):
            return draft
        [draft] = await team.ask("Revise this report as its review says.", f"{draft}\n\n{verdict}")


@bus.workflow(by="run", on_late="ignore")
async def research(task: Research, flow: Workflow) -> None:
    team = Team(flow, task.budget)
    ending: Ending = "failed"
    try:
        flow.send(Proposed(task.run, await write_report(task.topic, team)))
        decision = await flow.receive(Decided, timeout=timedelta(days=3))
        ending = "approved" if decision.is_approved else "declined"
    except OverBudget:
        ending = "over budget"
    except TimeoutError:
        ending = "unanswered"
    except CancelledError:
        ending = "cancelled"
    except RequestFailed:
        pass  # The request is a dead letter, which tells the operators.
    finally:
        flow.send(Ended(task.run, ending, team.spent))


@bus.resource
async def model() -> AsyncIterator[httpx.AsyncClient]:
    url, key = os.environ.get("CHAT_URL"), os.environ.get("CHAT_KEY")
    if not url or not os.environ.get("CHAT_MODEL"):
        raise RuntimeError("set CHAT_URL, the part before /chat/completions, and CHAT_MODEL")
    headers = {"authorization": f"Bearer {key}"} if key else {}
    async with httpx.AsyncClient(base_url=url, headers=headers, timeout=120) as client:
        yield client


# It is async, so that a cancellation also ends a call that is being paid for.
@bus.handler(concurrency=8, retry=Retry(attempts=3))
async def ask(question: Ask, ctx: Context, http: httpx.AsyncClient) -> Answer:
    request = {
        "model": os.environ["CHAT_MODEL"],
        "messages": [
            {"role": "system", "content": question.role},
            {"role": "user", "content": question.text},
        ],
        "max_tokens": question.max_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    pieces, tokens = [], question.max_tokens  # A server that reports no usage is charged the most.
    ctx.progress({"begins": question.role})
    async with http.stream("POST", "chat/completions", json=request) as response:
        async for line in response.raise_for_status().aiter_lines():
            if line.startswith("data: {"):
                chunk = json.loads(line.removeprefix("data: "))
                tokens = (chunk.get("usage") or {}).get("total_tokens", tokens)
                for choice in chunk["choices"]:
                    if piece := choice["delta"].get("content"):
                        pieces.append(piece)
                        ctx.progress({"text": piece})
    return Answer("".join(pieces).strip(), tokens)
