"""`dmesh identity`: bridge coverage, and semantic conflicts with the evidence of their values."""

from dataclasses import asdict

import typer

from dmesh_dagster.cli.options import (
    Format,
    FormatOption,
    MeshOption,
    NowOption,
    print_json,
    read_now,
)


def command(
    format: FormatOption = Format.TEXT, mesh: MeshOption = None, now: NowOption = None
) -> None:
    """Show each bridge's coverage, and columns that look alike. Exit 1 if coverage falls short."""
    from dmesh_dagster.checks.render import printable
    from dmesh_dagster.mesh.entities import bridges
    from dmesh_dagster.mesh.locate import find_root
    from dmesh_dagster.pipeline.identity.coverage import measure_coverage
    from dmesh_dagster.pipeline.identity.overlap import lookalikes
    from dmesh_dagster.pipeline.workspace import Workspace

    moment = read_now(now)
    ws = Workspace.open(find_root(mesh), moment)
    measured = {(each.entity, each.key): each for each in measure_coverage(ws, moment)}
    lines, spaces, alike = [], [], []
    for bridge in bridges(ws.mesh):
        for space in bridge.spaces:
            found, key = measured.get((bridge.entity, space.name)), bridge.product.key
            state = "unknown" if found is None else "breached" if found.breached else "met"
            figures = {"keys": found and found.keys, "mapped": found and found.mapped}
            spaces.append(
                {"entity": bridge.entity, "key": space.name, "bridge": key, "state": state}
                | figures
            )
            mark = {"unknown": "?", "breached": "✗", "met": "✓"}[state]
            said = f"maps {found}" if found else f"has published no {space.name} yet"
            lines.append(f"{mark} {key} {said}")
    for conflict, overlap in lookalikes(ws):
        alike.append(
            {
                "id": conflict.id,
                "subject": str(conflict.subject),
                "other": str(conflict.other),
                "evidence": conflict.evidence,
                "overlap": overlap and asdict(overlap),
            }
        )
        evidence = (
            *conflict.evidence,
            overlap or "their values cannot be compared until both are published",
        )
        lines.append(f"! {conflict.subject} looks like {conflict.other} ({conflict.id})")
        lines += (f"    {each}" for each in evidence)
    if format is Format.JSON:
        print_json({"coverage": spaces, "conflicts": alike})
    else:
        for line in lines or ["The mesh has no bridge, and no two columns look like one thing."]:
            typer.echo(printable(line))
    raise typer.Exit(int(any(each.breached for each in measured.values())))
