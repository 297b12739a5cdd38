"""What `lint-imports` cannot see: the text of the source, and the walk-through's references to it."""

import ast
import re
from pathlib import Path

import postroad

SOURCE = Path(postroad.__file__).parent
WALKTHROUGH = Path(__file__).parents[1] / "docs" / "walkthrough.md"
DATABASE_CODE = ("stores", "drivers", "demo")
SQL = re.compile(
    r"^\s*(select\b.*\bfrom\b|select [\w.]+\(|insert into|update \S+ set|delete from|set local|pragma )",
    re.IGNORECASE | re.DOTALL,
)


def outside_database_code(pattern):
    return [path for path in SOURCE.rglob(pattern) if path.relative_to(SOURCE).parts[0] not in DATABASE_CODE]


def test_no_sql_and_no_dialect_test_stands_outside_the_stores_and_drivers():
    found = [str(path) for path in outside_database_code("*.sql")]
    for path in outside_database_code("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            is_sql = isinstance(node, ast.Constant) and isinstance(node.value, str) and SQL.match(node.value)
            is_dialect = isinstance(node, ast.Attribute) and node.attr == "dialect"
            if is_sql or (is_dialect and path.name != "address.py"):
                found.append(f"{path}:{node.lineno}")
    assert found == []


def test_the_walkthrough_names_only_what_exists():
    text = WALKTHROUGH.read_text()
    assert [
        path for path in re.findall(r"`([\w/]+\.(?:py|sql))`", text) if not (SOURCE / path).exists()
    ] == []
    rows = re.findall(r"^\| `([\w.]+)` \| `([\w/]+\.py)` \|", text, re.MULTILINE)
    assert len(rows) > 20
    for name, path in rows:
        scope = ast.parse((SOURCE / path).read_text())
        for part in name.split("."):
            scope = next((node for node in scope.body if getattr(node, "name", None) == part), None)
            assert scope, f"{path} has no {name}"


def test_no_query_has_a_numbered_placeholder():
    """Python 3.12.0 to 3.12.3 take `?1` for a named placeholder, and warn each time that it is used."""
    assert [path for path in SOURCE.rglob("*.sql") if re.search(r"\?\d", path.read_text())] == []
