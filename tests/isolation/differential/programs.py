"""Generated handlers. A program travels in a message, and runs alike with and without a bus."""

import inspect
from dataclasses import dataclass, field


@dataclass
class Step:
    operation: str  # sql, fail, function, send, send through db, release or roll back
    text: str = ""
    steps: "list[Step]" = field(default_factory=list)  # inside a savepoint
    program: "Program | None" = None  # to send


@dataclass
class Program:
    number: int
    key: int
    steps: list[Step]


class PlannedFailure(Exception):
    pass


async def awaited(result):
    return await result if inspect.isawaitable(result) else result


async def interpret(steps, connection):
    """`connection` has `execute`, `create_function`, `send` and `send_through_db`."""
    for step in steps:
        match step.operation:
            case "sql":
                await awaited(connection.execute(step.text))
            case "fail":
                raise PlannedFailure
            case "function":
                connection.create_function(step.text, lambda _: "replaced")
            case "send":
                connection.send(step.program)
            case "send through db":
                await awaited(connection.send_through_db(step.program))
            case "release" | "roll back":
                await in_savepoint(step, connection)
            case unknown:
                raise NotImplementedError(unknown)


async def in_savepoint(step, connection):
    """A failure inside is caught, and rolls back to the savepoint."""
    await awaited(connection.execute(f"savepoint {step.text}"))
    try:
        await interpret(step.steps, connection)
        is_kept = step.operation == "release"
    except Exception:
        is_kept = False
    if not is_kept:
        await awaited(connection.execute(f"rollback to savepoint {step.text}"))
    await awaited(connection.execute(f"release savepoint {step.text}"))
