"""Keeps Alembic's autogenerate from dropping Postroad's tables."""

from collections.abc import Mapping


def include_name(name: str | None, type_: str, parent_names: Mapping[str, str | None]) -> bool:
    """Leave out the store, as in `context.configure(..., include_name=include_name)`.

    Args:
        name: The name of a schema, a table or a part of one.
        type_: What kind of object it names.
        parent_names: The names of the schema and table that it belongs to.

    Returns:
        False for the schema `postroad`, and for tables whose names begin with `postroad_`.
    """
    if type_ == "schema":
        return name != "postroad"
    return not (type_ == "table" and name is not None and name.startswith("postroad_"))
