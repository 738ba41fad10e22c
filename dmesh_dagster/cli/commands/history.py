from typing import Annotated

import typer

from dmesh_dagster.cli.options import Format, FormatOption, MeshOption, print_json, read_now

_IN_JSON = {
    *("table", "number", "action", "committed_at", "published_at", "contract_version", "rows"),
    *("run_id", "cursor", "marks", "restated", "reason"),
}


def command(
    table: Annotated[
        str | None,
        typer.Argument(metavar="TABLE", help="Default: the current version of every table."),
    ] = None,
    format: FormatOption = Format.TEXT,
    mesh: MeshOption = None,
) -> None:
    """List the versions of a table that can be read and restored, newest first."""
    from dmesh_dagster.cli.rows import print_table
    from dmesh_dagster.mesh.locate import find_root
    from dmesh_dagster.pipeline.operations.history import describe
    from dmesh_dagster.pipeline.workspace import Workspace

    ws = Workspace.open(find_root(mesh), read_now(None))
    if table:
        versions = ws.tables.open(ws.require(table).key).versions[::-1]
    else:
        versions = [version for _, version in sorted(ws.versions().items())]
    if format is Format.JSON:
        # As text, since JavaScript would round a snapshot id.
        listed = [
            each.model_dump(mode="json", include=_IN_JSON) | {"snapshot_id": str(each.snapshot_id)}
            for each in versions
        ]
        print_json({"versions": listed})
    elif not versions:
        typer.echo("Nothing has been published yet. Next: dmesh run")
    else:
        columns = ("table", "version", "time (UTC)", "contract", "rows", "run", "what")
        rows = [
            (
                v.table,
                v.number,
                f"{v.committed_at:%Y-%m-%d %H:%M:%S}",
                v.contract_version,
                v.rows,
                (v.run_id or "")[:8],
                describe(v),
            )
            for v in versions
        ]
        first = 1 if table else 0
        print_table(columns[first:], [row[first:] for row in rows])
