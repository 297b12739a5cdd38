"""A planner, two workers and a reviewer: language-model agents that work together through task events."""

import os
from collections.abc import Iterator
from dataclasses import dataclass

from postroad import Bus, Envelope, Reject, event
from postroad.endpoints import HttpClient

SKILLS = ("research", "write")


@event("goal.set", key="goal", id="goal")
@dataclass
class GoalSet:
    goal: str
    text: str


@event("task.assigned", key="task")
@dataclass
class TaskAssigned:
    task: str
    skill: str
    brief: str
    feedback: str = ""


@event("task.drafted", key="task")
@dataclass
class TaskDrafted:
    task: str
    skill: str
    brief: str
    draft: str


@event("task.approved", key="task")
@dataclass
class TaskApproved:
    task: str
    result: str


# Planning is one hop, and each round of drafting and review two more. So a task gets five rounds.
bus = Bus("agents", max_hops=11)


class Model:
    def __init__(self, http: HttpClient, name: str) -> None:
        self._http = http
        self._name = name

    def ask(self, role: str, question: str) -> str:
        messages = [{"role": "system", "content": role}, {"role": "user", "content": question}]
        response = self._http.post("chat/completions", json={"model": self._name, "messages": messages})
        return str(response.json()["choices"][0]["message"]["content"]).strip()


@bus.resource
def model() -> Iterator[Model]:
    url, name = os.environ.get("CHAT_URL"), os.environ.get("CHAT_MODEL")
    if not url or not name:
        raise RuntimeError("set CHAT_URL, the part before /chat/completions, and CHAT_MODEL")
    with HttpClient(url, token=os.environ.get("CHAT_KEY") or None, timeout=120) as http:
        yield Model(http, name)


@bus.handler(rate=1)
def planner(goal: GoalSet, model: Model) -> list[TaskAssigned]:
    plan = model.ask("Plan this goal. Write one task a line, as `research: ...` or `write: ...`.", goal.text)
    lines = [line.lstrip("-*`0123456789. ").partition(":") for line in plan.splitlines()]
    steps = [(skill.lower(), brief.strip("*` ")) for skill, _, brief in lines if skill.lower() in SKILLS]
    if not steps:
        raise Reject(f"the plan has no task: {plan:.200}")
    return [TaskAssigned(f"{goal.goal}/{number}", *step) for number, step in enumerate(steps, 1)]


# A task for the other skill costs no model call and none of the rate. With 50 tasks pending, the
# planner pauses.
@bus.handler(where=lambda task: task.skill == "research", rate=2, concurrency=4, max_pending=50)
def researcher(task: TaskAssigned, model: Model) -> TaskDrafted:
    return draft(task, model, "Research this, and list the facts.")


@bus.handler(where=lambda task: task.skill == "write", rate=2, concurrency=4, max_pending=50)
def writer(task: TaskAssigned, model: Model) -> TaskDrafted:
    return draft(task, model, "Write this, briefly.")


def draft(task: TaskAssigned, model: Model, role: str) -> TaskDrafted:
    text = model.ask(role, f"{task.brief}\n\n{task.feedback}".strip())
    return TaskDrafted(task.task, task.skill, task.brief, text)


@bus.handler(rate=2)
def reviewer(task: TaskDrafted, model: Model) -> TaskApproved | TaskAssigned:
    verdict = model.ask(
        "Review this draft. Answer APPROVED, or say what to change.", f"{task.brief}\n\n{task.draft}"
    )
    if verdict.upper().startswith("APPROVED"):
        return TaskApproved(task.task, task.draft)
    return TaskAssigned(task.task, task.skill, task.brief, f"Your draft: {task.draft}\nThe review: {verdict}")


@bus.handler(on="task.*")
def journal(envelope: Envelope) -> None:
    print(envelope.channel, envelope.data, flush=True)
