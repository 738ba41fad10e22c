"""Stores a small mesh as this release writes it: `python -m tests.storage.stored.make`.

Run it once for each release that changes what is stored, and never replace an earlier file.
"""

import gc
import shutil
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

from dmesh_dagster.alerts.monitor import after_run, monitor_pass
from tests.support.meshes import MRR, SUBSCRIPTIONS, billing_mesh
from tests.support.publishing import Publisher, ok


def fill(folder):
    """Two appends, a derived table, and a refused batch whose incident is open."""
    billing = Publisher(billing_mesh(folder, mode="append", cursor="id"), SUBSCRIPTIONS)
    for rows in (10, 20):
        billing.files.subscriptions(rows)
        ok(billing.publish())
    ok(billing.publish(MRR))
    billing.files.subscriptions(20, grace=1)
    billing.publish()
    after_run(billing.ws, billing.tick())
    monitor_pass(billing.ws, billing.tick())


def main():
    name = f"dmesh-{version('dmesh-dagster')}"
    folder = Path(tempfile.gettempdir(), name)
    folder.mkdir()
    fill(folder)
    gc.collect()  # closes the databases
    with tarfile.open(Path(__file__).with_name(f"{name}.tar.xz"), "w:xz") as archive:
        archive.add(folder, ".")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
