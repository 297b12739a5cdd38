"""The sensitive fields that services have recorded in the store."""

from postroad.stores.sql import Session

_RECORDED = """
select type, field from postroad.sensitive
union all
select c.name, s.field from postroad.channel c join postroad.sensitive s on s.type = c.type
"""


def recorded_fields(sql: Session) -> dict[str, set[str]]:
    """By type name, and also by the name of each channel that carries such a type."""
    fields: dict[str, set[str]] = {}
    for name, field in sql(_RECORDED):
        fields.setdefault(name, set()).add(field)
    return fields
