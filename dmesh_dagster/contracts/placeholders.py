"""`{object}` and `{property}` in the query of a SQL rule."""

import re
from collections.abc import Sequence

from dmesh_dagster.errors import DmeshError

_PLACEHOLDER = re.compile(
    r"""(["'`]?)\$?\{\s*(object|table|model|property|column|field|schema)\s*\}\1""", re.IGNORECASE
)


def fill_placeholders(query: str, table: str, path: Sequence[str]) -> str:
    """`path` leads from a column to the field that the rule is on. It is empty on a table."""

    def fill(match: re.Match[str]) -> str:
        known = {"object": [table], "table": [table], "model": [table], "schema": ["main"]}
        names = known.get(match[2].lower(), path)
        if not names:
            raise DmeshError(f"{match[0]} stands for a column, but the rule is on the table")
        if match[1] == "'":
            return "'" + ".".join(names).replace("'", "''") + "'"
        return ".".join('"' + name.replace('"', '""') + '"' for name in names)

    return _PLACEHOLDER.sub(fill, query)
