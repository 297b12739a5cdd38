"""Message types with and without a tenant and a priority."""

from dataclasses import dataclass

from postroad import Bus, Context, command, document, event


@command("tenancy.mail", tenant="company", priority=10)
@dataclass
class Mail:
    company: str | int | None
    number: int = 0


@command("tenancy.job", key="number")
@dataclass
class Job:
    number: int = 0


@event("tenancy.finished")
@dataclass
class Finished:
    number: int = 0


@document("tenancy.result")
@dataclass
class Result:
    number: int = 0


def watch(bus: Bus) -> list[tuple[str, str | None, int]]:
    """Collects the subscription, tenant and priority of each run."""
    seen = []

    @bus.middleware
    def note(ctx: Context):
        seen.append((ctx.subscription, ctx.tenant, ctx.priority))
        yield

    return seen


def receive(bus: Bus) -> list[tuple[str | None, int]]:
    """Collects the tenant and priority of each `Mail` and `Job`."""
    seen = []

    @bus.handler
    def take(message: Mail | Job, ctx: Context) -> None:
        assert (ctx.envelope.tenant, ctx.envelope.priority) == (ctx.tenant, ctx.priority)
        seen.append((ctx.tenant, ctx.priority))

    return seen
