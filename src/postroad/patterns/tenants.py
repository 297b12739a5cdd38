"""Keeps two tenants that happen to use one correlation key out of each other's groups and instances."""

from postroad.core.messages.scheduling import are_different_tenants
from postroad.core.runs.unit_of_work import UnitOfWork
from postroad.patterns.open_state import GroupState, InstanceState


def admit_tenant(work: UnitOfWork, state: GroupState | InstanceState) -> bool:
    """The first tenant to come owns it. Another's message becomes a dead letter, and this returns False."""
    if are_different_tenants(state.tenant, work.delivery.tenant):
        what = "group" if isinstance(state, GroupState) else "instance"
        remedy = "put the tenant in by=, or set across_tenants=True"
        work.dead_letter("conflict", f"the {what} {work.key!r} is another tenant's: {remedy}")
        return False
    state.tenant = state.tenant or work.delivery.tenant
    return True
