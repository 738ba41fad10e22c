"""Drives a mesh through time. Each method takes how long after NOW it happens."""

from dataclasses import dataclass
from datetime import timedelta

from dmesh_dagster.alerts.incidents import open_incidents
from dmesh_dagster.alerts.monitor import after_run, monitor_pass
from dmesh_dagster.alerts.status import mesh_status
from dmesh_dagster.pipeline.publish import publish
from dmesh_dagster.pipeline.workspace import Workspace
from tests.support.meshes import NOW, MeshFolder


def at(**after):
    return NOW + timedelta(**after)


def now_option(**after):
    return "--now", at(**after).isoformat()


@dataclass
class Watch:
    mesh: MeshFolder

    def open(self, **after):
        return Workspace.open(self.mesh.root, at(**after))

    def run(self, *tables, **after):
        ws, now = self.open(**after), at(**after)
        for table in tables or ws.mesh.products:
            publish(ws, table, now=now, run_id=f"run-{now:%d%H%M}")
        return after_run(ws, now)

    def monitor(self, **after):
        done = monitor_pass(self.open(**after), at(**after))
        assert done.faults == []
        return done

    def status(self, table, **after):
        return mesh_status(self.open(**after), at(**after), [table]).products[0]

    def incidents(self):
        with self.open().state.connect() as connection:
            return [(each.table, each.cause) for each in open_incidents(connection)]
