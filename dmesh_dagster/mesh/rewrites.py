"""Where DuckDB and Trino differ in a way that sqlglot leaves alone.

Each function gives what takes a node's place, if anything does.
"""

from sqlglot import exp

from dmesh_dagster.mesh.sql import line_of

_TIMES = ("date", "timestamp", "timestampntz", "timestamptz")


class UntranslatableError(Exception):
    def __init__(self, why: str, line: int) -> None:
        super().__init__(why)
        self.line = line


def _is_call(node: exp.Expr, name: str) -> bool:
    return isinstance(node, exp.Anonymous) and node.name.lower() == name


def for_trino(node: exp.Expr) -> exp.Expr | None:
    if lacking := _lacking_in_trino(node):
        raise UntranslatableError(f"it has no {lacking}", line_of(node))
    if _is_call(node, "error"):
        return exp.Anonymous(this="fail", expressions=node.expressions)
    if isinstance(node, exp.Group) and node.args.get("all") and node.parent:
        return _every_group(node.parent.expressions)
    if isinstance(node, exp.Avg) and not isinstance(node.this, exp.Distinct):
        node.set("this", exp.cast(node.this, "double"))  # or a decimal's average is rounded
    elif isinstance(node, exp.Count) and not node.this:
        node.set("this", exp.Star())
    elif isinstance(node, exp.Log) and not node.expression:
        return exp.Anonymous(this="log10", expressions=[node.this])
    elif isinstance(node, exp.SplitPart):  # past the last part, DuckDB gives '' and Trino null
        blank = exp.If(this=node.this.is_(exp.null()).not_(), true=exp.Literal.string(""))
        return exp.Coalesce(this=node.copy(), expressions=[blank])
    return _with_times(node)


def _with_times(node: exp.Expr) -> exp.Expr | None:
    """Trino takes no text for a time, and no number for days."""
    parts = list(node.iter_expressions()) if isinstance(node, exp.Predicate) else []
    if time := next((part.type for part in parts if part.is_type(*_TIMES)), None):
        for part in (part for part in parts if part.is_string):
            part.replace(exp.cast(part.copy(), time))
    if not (isinstance(node, exp.Add | exp.Sub) and node.left.is_type("date")):
        return None
    day, subtracts = exp.Literal.string("day"), isinstance(node, exp.Sub)
    if subtracts and node.right.is_type("date"):
        return exp.Anonymous(this="date_diff", expressions=[day, node.right, node.left])
    if node.right.is_type(*exp.DataType.INTEGER_TYPES):
        days = exp.Neg(this=exp.paren(node.right)) if subtracts else node.right
        return exp.Anonymous(this="date_add", expressions=[day, days, node.left])
    return None


def _lacking_in_trino(node: exp.Expr) -> str | None:
    if isinstance(node, exp.Pivot | exp.Columns | exp.PositionalColumn | exp.Comprehension):
        return {exp.Pivot: "PIVOT", exp.Comprehension: "list comprehension"}.get(
            type(node), "way to choose columns by pattern or position"
        )
    if isinstance(node, exp.Star) and any(node.args.values()):
        return "way to change * over columns that no contract lists"
    if isinstance(node, exp.Join) and node.method in ("ASOF", "POSITIONAL", "NATURAL"):
        return f"{node.method} JOIN"
    if isinstance(node, exp.SetOperation) and node.args.get("by_name"):
        return "UNION BY NAME"
    if isinstance(node, exp.Ordered) and isinstance(node.this, exp.Var):
        return "ORDER BY ALL"
    if isinstance(node, exp.First | exp.Last | exp.AnyValue) and isinstance(node.this, exp.Order):
        return "first or last in an order, but arg_min and arg_max can be translated"
    if isinstance(node, exp.RegexpReplace):
        if node.text("modifiers") != "g" or "\\" in node.text("replacement"):
            return "regexp_replace that stops at one match, or that refers to a group as \\1"
        node.set("modifiers", None)
    return None


def _every_group(projections: list[exp.Expr]) -> exp.Expr:
    plain = [
        exp.Literal.number(position)
        for position, projection in enumerate(projections, 1)
        if projection.find(exp.Column) and not projection.find(exp.AggFunc, exp.Window)
    ]
    return exp.Group(expressions=plain or [exp.Tuple()])


def for_duckdb(node: exp.Expr) -> exp.Expr | None:
    if _is_call(node, "fail"):
        return exp.Anonymous(this="error", expressions=node.expressions)
    if isinstance(node, exp.Div):  # which drops the remainder only between integers
        return exp.IntDiv(this=node.this, expression=node.expression)
    if isinstance(node, exp.DateDiff):  # Trino counts whole units
        unit = exp.Literal.string(node.text("unit"))
        return exp.Anonymous(this="date_sub", expressions=[unit, node.expression, node.this])
    if isinstance(node, exp.RegexpReplace) and "$" in node.text("replacement"):
        raise UntranslatableError("regexp_replace cannot refer to a group as $1", line_of(node))
    return None
