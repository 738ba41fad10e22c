"""Telling a table's owner and consumers of a rollback, a release or a restatement."""

from datetime import datetime

from sqlalchemy import false

from dmesh_dagster.alerts.outbox import queue_notice
from dmesh_dagster.pipeline.workspace import Workspace
from dmesh_dagster.storage.state.announcements import announcements


def queue_announcements(ws: Workspace, now: datetime) -> None:
    waiting = announcements.select().where(announcements.c.queued == false())
    with ws.state.connect() as connection:
        rows = connection.execute(waiting.order_by(announcements.c.id)).all()
    for row in rows:
        product = ws.served().get(row.table_name)
        bodies = {product.team: row.body} if product else {}
        for consumer in ws.mesh.consumers.get(row.table_name, ()):
            used_in = ", ".join(consumer.entry.used_in)
            bodies[consumer.team] = row.body + (f"\nIt touches: {used_in}." if used_in else "")
        with ws.state.begin() as connection:
            for team, body in bodies.items():
                key, table = f"announcement:{row.id}", row.table_name
                queue_notice(connection, ws.mesh, key, team, row.title, body, now, subject=table)
            connection.execute(
                announcements.update().where(announcements.c.id == row.id).values(queued=True)
            )
