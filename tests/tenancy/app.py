"""Rejects the mail with the number 0."""

from postroad import Bus, Context, Reject
from tests.tenancy.messages import Finished, Mail

bus = Bus("mail")
seen = []


@bus.handler
def deliver(mail: Mail, ctx: Context) -> Finished:
    if not mail.number:
        raise Reject("no number")
    seen.append((ctx.tenant, ctx.priority))
    return Finished()
