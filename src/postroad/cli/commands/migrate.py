"""`postroad migrate`."""

from contextlib import closing
from typing import Annotated

import typer

from postroad.cli.arguments import AsJson, StoreUrl
from postroad.cli.loading import load_bus
from postroad.cli.output import print_result, print_stderr
from postroad.core.address import Address
from postroad.core.errors import StoreError
from postroad.stores.opening import open_store
from postroad.stores.protocol import Grant


def migrate(
    target: Annotated[
        str | None,
        typer.Argument(metavar="[APP:BUS]", help="Use this bus's store, and register its subscriptions."),
    ] = None,
    sql: Annotated[bool, typer.Option("--sql", help="Change nothing, and print the SQL instead.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Change nothing, and fail if the store needs migrating.")
    ] = False,
    grant_app: Annotated[
        list[str] | None, typer.Option(metavar="ROLE", help="Let this role send, run workers and operate.")
    ] = None,
    grant_sender: Annotated[
        list[str] | None, typer.Option(metavar="ROLE", help="Let this role call postroad.send in SQL.")
    ] = None,
    grant_monitor: Annotated[
        list[str] | None, typer.Option(metavar="ROLE", help="Let this role read.")
    ] = None,
    as_json: AsJson = False,
    store: StoreUrl = None,
) -> None:
    """Create the store, or bring it to this version's format."""
    grants = [
        *(Grant("app", role) for role in grant_app or ()),
        *(Grant("sender", role) for role in grant_sender or ()),
        *(Grant("monitor", role) for role in grant_monitor or ()),
    ]
    bus = load_bus(target, store) if target else None
    with closing(bus.store if bus else open_store(Address.of(store))) as opened:
        was_current = opened.exists()
        outcome = "is up to date" if was_current else "is migrated" if opened.is_outdated() else "is created"
        if check and not was_current:
            raise StoreError(f"the store at {opened.address} needs migrating: run `postroad migrate`")
        if check and bus:
            registered = {each.name for each in opened.registry.subscriptions(bus.name)}
            if missing := sorted(bus.subscriptions.keys() - registered):
                raise StoreError(f"the store lacks {', '.join(missing)}: run `postroad migrate {target}`")
        if sql and bus:
            print_stderr(f"The SQL registers no subscription: after it, run `postroad migrate {target}`.")
        if sql and (script := opened.migration_script(grants)):
            print(script)
        elif sql:
            print_stderr(f"The store at {opened.address} {outcome}.")
        else:
            if not check:
                opened.migrate()
                opened.grant(grants)
                if bus:
                    bus.register()
            print_result({"migrated": not was_current}, f"The store at {opened.address} {outcome}.", as_json)
